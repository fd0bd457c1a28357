"""A `torch.export` archive, as a function. `torch.export.load` would unpickle, and so run code."""

import copy
import io
import json
import operator
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from lfnf.encoder.importers.tracing.dispatch import Dispatcher
from lfnf.encoder.importers.tracing.tracer import UnsupportedOperationError
from lfnf.encoder.importers.untraced import MAX_FILE_BYTES, check_signature, create_layer_error
from lfnf.errors import LimitError, SourceError

SCHEMA_VERSION = 8  # the major one
# The enumerations of the schema, in `torch/_export/serde/schema.py`.
_DTYPES = {
    **dict(enumerate([torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64], 1)),
    6: torch.float16,
    7: torch.float32,
    8: torch.float64,
    12: torch.bool,
    13: torch.bfloat16,
}
_POSITIONAL_KIND = 1
_SIZE_OPERATORS: dict[str, Callable[..., Any]] = {
    f"_operator.{name}": getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "mod", "eq", "ne", "ge", "gt", "le", "lt")
}
_IGNORED_PREFIXES = "_assert", "sym_constrain"
_PLACEMENT_KEYWORDS = "layout", "memory_format", "pin_memory"  # these change no value


def _get_variant(union: dict[str, Any]) -> tuple[str, Any]:
    [(kind, value)] = union.items()
    return kind, value


def _parse_argument(argument: dict[str, Any], values: dict[str, Any]) -> Any:
    kind, value = _get_variant(argument)
    match kind:
        case "as_none" | "as_layout" | "as_memory_format":
            return None
        case "as_int" | "as_ints" | "as_bool" | "as_bools" | "as_string":
            return value
        case "as_float":
            return float(value)  # infinities are text
        case "as_floats":
            return [float(each) for each in value]
        case "as_name":
            return values[value]
        case "as_tensor":
            return values[value["name"]]
        case "as_tensors":
            return [values[each["name"]] for each in value]
        case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor":
            return _parse_argument(value, values)
        case "as_sym_ints" | "as_optional_tensors":
            return [_parse_argument(each, values) for each in value]
        case "as_scalar_type":
            return _DTYPES[value]
        case "as_device":
            return torch.device("cpu")
    raise UnsupportedOperationError(f"it has an argument of the kind {kind}")


def _store_results(outputs: list[dict[str, Any]], result: Any, values: dict[str, Any]) -> None:
    for output, each in zip(outputs, result if len(outputs) > 1 else [result], strict=False):
        kind, value = _get_variant(output)
        if kind == "as_tensors":
            values.update(zip((item["name"] for item in value), each, strict=True))
        elif kind != "as_none":
            values[value.get("name") or value["as_name"]] = each


def _get_layer(node: dict[str, Any]) -> tuple[str, str]:
    """Return the path and the class of the innermost module that ran `node`."""
    entry = node["metadata"].get("nn_module_stack", "").rpartition(";")[2].split(",")
    return (entry[1], entry[2].rpartition(".")[2]) if len(entry) == 3 else ("", "")


class ExportedNetwork:
    """An `UntracedNetwork`. The file is a zip archive of JSON and of raw tensors."""

    def __init__(self, file: Path | IO[bytes]) -> None:
        with zipfile.ZipFile(file) as archive:
            if (byte_count := sum(each.file_size for each in archive.infolist())) > MAX_FILE_BYTES:
                raise LimitError(
                    f"the archive holds {byte_count:,} bytes; the maximum is {MAX_FILE_BYTES:,}"
                )
            members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
        if "models/model.json" not in members:
            raise SourceError("not an archive from torch.export.save: it has no models/model.json")
        model = json.loads(members["models/model.json"])
        if (version := model["schema_version"]["major"]) != SCHEMA_VERSION:
            raise SourceError(f"the archive has schema version {version}, and not {SCHEMA_VERSION}")
        self._graph, signature = model["graph_module"]["graph"], model["graph_module"]["signature"]
        tensors = self._read_tensors(members, "weights") | self._read_tensors(members, "constants")
        self._constants, input_names = {}, []
        for kind, spec in map(_get_variant, signature["input_specs"]):
            if kind == "user_input":
                input_names.append(spec["arg"]["as_tensor"]["name"])
            elif kind != "constant_input":
                self._constants[spec["arg"]["name"]] = tensors[spec[f"{kind}_name"]]
        outputs = [
            spec["user_output"]["arg"]
            for spec in signature["output_specs"]
            if "user_output" in spec
        ]
        check_signature(len(input_names), len(outputs))
        [self._input_name], [self._output] = input_names, outputs
        self.ray_count: int | None = self._graph["tensor_values"][self._input_name]["sizes"][0].get(
            "as_int"
        )

    @staticmethod
    def _read_tensors(members: dict[str, bytes], kind: str) -> dict[str, Tensor]:
        tensors, config = {}, json.loads(members[f"data/{kind}/model_{kind}_config.json"])["config"]
        for name, entry in config.items():
            if entry["use_pickle"]:
                raise SourceError(f"{name} is pickled, and loading it could run code")
            meta, data = entry["tensor_meta"], members[f"data/{kind}/{entry['path_name']}"]
            sizes, strides = (
                [each["as_int"] for each in meta[key]] for key in ("sizes", "strides")
            )
            storage = torch.frombuffer(bytearray(data or bytes(8)), dtype=_DTYPES[meta["dtype"]])
            tensors[name] = storage.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
        return tensors

    def run_operations(self, dispatcher: Dispatcher, rays: Tensor) -> Tensor:
        values = {name: dispatcher.clone(tensor) for name, tensor in self._constants.items()}
        values[self._input_name] = rays.clone()
        for node in self._graph["nodes"]:
            name, (path, class_name) = (
                node["target"].removeprefix("torch.ops.aten."),
                _get_layer(node),
            )
            if name.startswith(_IGNORED_PREFIXES):
                continue
            dispatcher.set_location(path)
            try:
                arguments, keywords = [], {}
                for each in node["inputs"]:
                    value = _parse_argument(each["arg"], values)
                    if each.get("kind") == _POSITIONAL_KIND:
                        arguments.append(value)
                    elif each["name"] not in _PLACEMENT_KEYWORDS:
                        keywords[each["name"]] = value
                if name in _SIZE_OPERATORS:
                    result = _SIZE_OPERATORS[name](*arguments)
                else:
                    result = dispatcher.call_operation(name, *arguments, **keywords)
            except UnsupportedOperationError as error:
                raise create_layer_error(name.partition(".")[0], path, class_name, error) from error
            _store_results(node["outputs"], result, values)
        output: Tensor = _parse_argument(self._output, values)
        return output

    def compute_colours(self, rays: Tensor) -> Tensor:
        return self.run_operations(Dispatcher(), rays)


class ModuleNetwork(ExportedNetwork):
    """A copy of `module` on the CPU, in evaluation mode."""

    def __init__(self, module: torch.nn.Module, example_rays: Tensor) -> None:
        self._module, file = copy.deepcopy(module).cpu().eval(), io.BytesIO()
        try:
            with warnings.catch_warnings(action="ignore"):
                torch.export.save(torch.export.export(self._module, (example_rays.clone(),)), file)
        except Exception as error:  # it may be any that the module raises
            cause = str(error).strip().partition("\n")[0]
            raise SourceError(f"torch.export cannot trace the network: {cause}") from error
        super().__init__(file)

    def compute_colours(self, rays: Tensor) -> Tensor:
        with torch.no_grad():
            colours: Tensor = self._module(rays.clone())
        return colours
