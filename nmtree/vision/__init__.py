"""Region features, detections and masks."""
