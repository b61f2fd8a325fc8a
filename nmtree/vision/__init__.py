"""Region features, detections and masks."""

__all__: list[str] = []
