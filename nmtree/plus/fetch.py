"""`nmtree download models`: all that `ground` needs, for a machine that will be offline."""

from PIL import Image

from nmtree import methods
from nmtree.config import DataConfig
from nmtree.plus.ground import ground, load_checkpoint
from nmtree.plus.inference import spec_of
from nmtree.prepare.sources import pretrained_models
from nmtree.vision.hub import announce_downloads
from nmtree.vision.image_text import embed_texts


def fetch_models(dry_run: bool) -> None:
    """By using each of them, so that no file is forgotten."""
    if dry_run:
        own = (pretrained_models(spec_of(load_checkpoint(name))) for name in methods.SHIPPED)
        announce_downloads(*sorted(set().union(*own)), DataConfig.detector, DataConfig.segmenter)
        return
    photo = Image.new("RGB", (64, 64))
    ground(photo, "the cup")
    ground(photo, "the cup", boxes=[[8, 8, 56, 56]], masks=True)
    embed_texts(DataConfig.region_encoder, ["cup"], half=True)
    print("All that `nmtree ground` needs is on disk, and it will make no request.")
