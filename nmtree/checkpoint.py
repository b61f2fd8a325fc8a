"""A model with all that is needed to use it: its settings, vocabularies and kind of features."""

import io
import json
import pickle
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nmtree import methods
from nmtree.config import OF_THE_INPUTS, ONE_PASS, DataConfig, ModelConfig, Settings
from nmtree.errors import InputError, check_format, unknown
from nmtree.files import expecting, write_bytes
from nmtree.language import indices
from nmtree.models.inputs import Sizes
from nmtree.models.output import Output
from nmtree.prepare.spec import Predictor
from nmtree.prepared import SYMBOLS, Prepared
from nmtree.vision.region_head import RegionHead

FORMAT = 2


def save_state(path: Path, state: dict[str, Any]) -> None:
    buffer = io.BytesIO()  # torch reports a full disk as a RuntimeError, so Python does the writing
    torch.save({"format": FORMAT, **state}, buffer)
    write_bytes(path, buffer.getvalue())


def load_state(path: Path) -> dict[str, Any]:
    """Tensors and plain data, from a torch or safetensors file. No pickled class is ever run."""
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    try:
        if path.suffix == ".safetensors":
            from safetensors import safe_open

            with safe_open(path, "pt") as file:
                tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
                state = {**(file.metadata() or {}), "tensors": tensors}
        else:
            state = dict(torch.load(path, map_location="cpu", weights_only=True))
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} is damaged, or is a pickle that names a class.") from error
    except Exception as error:  # each reader has its own kinds
        raise InputError(f"{path} is truncated or not a checkpoint.") from error
    check_format(state.get("format"), FORMAT, path)
    return state


@dataclass
class Checkpoint:
    method: str
    config: ModelConfig
    vocabularies: dict[str, list[str]]
    feature_size: int
    data: dict[str, Any]  # the data settings that its inputs must be made with
    predictor: Predictor | None = None
    poor_match: float | None = None  # in release 1.0's: the similarity below which nothing is found
    model: nn.Module = field(init=False, repr=False)

    def __post_init__(self) -> None:
        words, tags, dependencies, categories = (len(self.vocabularies[n]) for n in SYMBOLS)
        if self.data_config.features not in ("layout", ONE_PASS):
            categories = 0
        sizes = Sizes(words, tags, dependencies, categories, self.feature_size)
        self.model = self.declared.builder(sizes, self.config).eval()

    @property
    def declared(self) -> methods.Method:
        return methods.configured(self.method, self.config)

    @property
    def data_config(self) -> DataConfig:
        return DataConfig(**self.data)

    @classmethod
    def new(cls, method: str, settings: Settings, prepared: Prepared) -> "Checkpoint":
        """An untrained model for the training split of `prepared`."""
        data = {name: getattr(settings.data, name) for name in OF_THE_INPUTS}
        data["features"] = prepared.features
        data["shared_size"] = prepared.shared_size  # other features than siglip2 have none
        config = replace(settings.model, shared_size=prepared.shared_size)
        new = cls(method, config, prepared.vocabularies(), prepared.feature_size, data)
        for name, module in new.model.named_modules():
            if name.endswith("words") and isinstance(module, nn.Embedding):
                rows = indices(new.vocabularies["word"], prepared.symbols["word"])
                _start_from(module.weight.data[1:], torch.tensor(prepared.vectors[rows[1:]]))
                if not module.weight.requires_grad:  # it is stored in half precision
                    module.weight.data = module.weight.data.half().float()
            elif settings.train.xavier:
                for role, parameter in module.named_parameters(recurse=False):
                    if parameter.ndim > 1:
                        nn.init.xavier_uniform_(parameter)
                    elif "bias" in role:
                        nn.init.zeros_(parameter)
        return new

    def with_settings(self, config: ModelConfig) -> "Checkpoint":
        """A copy that keeps the weights which those settings still have a place for."""
        copy = replace(self, config=config)
        copy.model.load_state_dict(self.model.state_dict(), strict=False)
        return copy

    def on_unknown_labels(self, labels: Sequence[str], where: str) -> str | None:
        """A model that sees no pixels, and lacks its categories, answers at random and is sure."""
        known = set(self.vocabularies["category"]) - {""}
        strange = [label for label in labels if label not in known]
        if self.data_config.features != "layout" or self.predictor or not (known and strange):
            return None
        if 2 * len(strange) > len(labels):
            found = f", not {max(strange)!r}" if max(strange) else ""
            raise InputError(
                f"These weights need a label for each box of {where}, such as "
                f"{', '.join(sorted(known)[:3])}{found}. In a table, call the column label."
            )
        return f"The model does not know the labels of {len(strange):,} of {len(labels):,} boxes."

    def check_fits(self, prepared: Prepared) -> None:
        mine = self.data_config.features, self.feature_size
        theirs = prepared.features, prepared.feature_size
        if mine != theirs and prepared.region_count.any():
            raise InputError(
                f"The checkpoint was trained on {mine[0]} features of size {mine[1]}, "
                f"but these are {theirs[0]} features of size {theirs[1]}."
            )
        if self.config.shared_size != prepared.shared_size:
            raise InputError("The setting shared_size differs between the model and the data.")
        reading = self.declared.preprocessing
        if reading.parser != prepared.parser:
            raise InputError(
                f"The model reads {reading.parser} trees, but the prepared data has "
                f"{prepared.parser} trees. Prepare it with the model's method and settings."
            )
        if lacking := sorted(set(reading.evidence) - set(prepared.evidence)):
            raise InputError(f"The model needs the evidence {lacking[0]}, which the data lacks.")

    def save(self, path: Path) -> None:
        tensors = {name: value.cpu().clone() for name, value in self.model.state_dict().items()}
        header = {f.name: getattr(self, f.name) for f in fields(self) if f.init}
        header |= {
            "config": asdict(self.config),
            "predictor": self.predictor and self.predictor.names,
        }
        for name, parameter in self.model.named_parameters():
            if name.endswith("words.weight") and not parameter.requires_grad:
                tensors[name] = tensors[name].half()
        if self.predictor:
            tensors |= self.predictor.stored()
        if path.suffix == ".safetensors":
            from safetensors.torch import save

            write_bytes(path, save(tensors, {"format": str(FORMAT), "header": json.dumps(header)}))
        else:
            save_state(path, {"header": json.dumps(header), "tensors": tensors})

    @classmethod
    def load(cls, source: str | Path) -> "Checkpoint":
        path = locate(source)
        state = load_state(path)
        with expecting("an nmtree checkpoint", path), torch.random.fork_rng([]):
            header, tensors = json.loads(state["header"]), state["tensors"]
            if head := [name for name in tensors if name.startswith("head.")]:
                own = {name.removeprefix("head."): tensors.pop(name) for name in head}
                header["predictor"] = RegionHead(tuple(header["predictor"]), own)
            elif int(state["format"]) < FORMAT or header["predictor"]:
                from nmtree.stored import upgrade_checkpoint

                upgrade_checkpoint(header, tensors)
            loaded = cls(**header | {"config": ModelConfig(**header["config"])})
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise InputError(f"The weights in {path} hold NaN or infinity: its training diverged.")
        try:
            loaded.model.load_state_dict(tensors)
        except RuntimeError as error:
            raise InputError(f"The weights in {path} do not fit its own settings.") from error
        return loaded


def check_finite(output: Output) -> None:
    if output.scores.isnan().any() or output.scores.isposinf().any():
        raise InputError("The model's scores are NaN: it diverged, or its features hold NaN.")


def locate(source: str | Path) -> Path:
    """The file meant by the name of shipped weights, by a run's folder, or by a path."""
    if isinstance(source, str) and source.strip().lower().partition(":")[0] == "shipped":
        name = "".join(source.lower().split())
        if name not in methods.SHIPPED:
            raise unknown("weights", source, methods.SHIPPED)
        return Path(__file__).parent / "weights" / f"{methods.SHIPPED[name]}.safetensors"
    path = Path(source).expanduser().absolute()
    return path / "checkpoint.pt" if path.is_dir() else path


def _start_from(table: Tensor, vectors: Tensor) -> None:
    """Copy in pretrained vectors; for another size, their whitened principal components."""
    known = vectors.any(1)
    vectors = vectors[known].float()
    if len(vectors) < 2:
        return
    if vectors.shape[1] == table.shape[1]:
        table *= vectors.std()
    else:
        components = torch.linalg.svd(vectors - vectors.mean(0), full_matrices=False).U
        vectors = components[:, : table.shape[1]] * len(vectors) ** 0.5
    table[known, : vectors.shape[1]] = vectors
