"""The C export as a co-simulation unit of FMI 2.0."""

import io
import re
import sys
import uuid
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from lfno import __version__
from lfno.exporting import c
from lfno.exporting.plant import Plant

MODEL = "model"
"""What the C within a unit is named, so that no name of the user's can clash with FMI's."""
_PLATFORMS = {"win32": "win64/{}.dll", "darwin": "darwin64/{}.dylib"}
_NOT_IN_A_NAME = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")  # XML cannot hold these.

_REFERENCES = ["const unsigned *", "size_t"]
_UNSUPPORTED = 'refuse(instance, "This unit does not support that function.")'
_NO_SUCH = 'p2 ? refuse(instance, "This unit has only real variables.") : OK'
_KINDS = {"Integer": "int", "Boolean": "int", "String": "const char *"}
_STATUSES = {"": "int", "Real": "double", **_KINDS}
_IDLE_FUNCTIONS = [
    ("fmi2SetDebugLogging", ["int", "size_t", "const char *const *"], "OK"),
    ("fmi2EnterInitializationMode", [], "OK"),
    ("fmi2Terminate", [], "OK"),
    *((f"fmi2Get{x}", [*_REFERENCES, f"{kind} *"], _NO_SUCH) for x, kind in _KINDS.items()),
    *((f"fmi2Set{x}", [*_REFERENCES, f"{kind} const *"], _NO_SUCH) for x, kind in _KINDS.items()),
    *((f"fmi2Get{x}Status", ["int", f"{kind} *"], "DISCARD") for x, kind in _STATUSES.items()),
    ("fmi2CancelStep", [], _UNSUPPORTED),
    ("fmi2SerializedFMUstateSize", ["void *", "size_t *"], _UNSUPPORTED),
    ("fmi2SerializeFMUstate", ["void *", "char *", "size_t"], _UNSUPPORTED),
    ("fmi2DeSerializeFMUstate", ["const char *", "size_t", "void **"], _UNSUPPORTED),
    (
        "fmi2GetDirectionalDerivative",
        [*_REFERENCES * 2, "const double *", "double *"],
        _UNSUPPORTED,
    ),
    ("fmi2SetRealInputDerivatives", [*_REFERENCES, "const int *", "const double *"], _UNSUPPORTED),
    ("fmi2GetRealOutputDerivatives", [*_REFERENCES, "const int *", "double *"], _UNSUPPORTED),
]


def lag(plant: Plant) -> int:
    """Return how many samples late a unit's outputs are. It learns an input only once it steps."""
    return plant.look_ahead + plant.reads_present_input


class Unit:
    """The parts of an FMU."""

    def __init__(self, plant: Plant, name: str) -> None:
        self.plant, self.name, model = plant, name, c.sources(plant, MODEL)
        self.guid = str(uuid.uuid5(uuid.NAMESPACE_OID, "".join(model.values())))
        wrapper = c.render("unit.c", plant, MODEL, guid=self.guid, idle_functions=_IDLE_FUNCTIONS)
        self.sources = model | {"unit.c": wrapper}

    def archive(self) -> bytes:
        """Return the file. It has the sources, and a library for this platform if cc is at hand."""
        entries = {f"sources/{name}": source.encode() for name, source in self.sources.items()}
        entries["modelDescription.xml"] = self._description()
        if c.compiler():
            place = _PLATFORMS.get(sys.platform, "linux64/{}.so").format(self.name)
            with TemporaryDirectory() as folder:
                # Its own calls must not reach another unit's functions of the same names.
                private = ["-Wl,-Bsymbolic"] if sys.platform == "linux" else []
                flags = "-shared", "-fPIC", *private
                library = c.compiled(self.sources, "unit.c", Path(folder), *flags)
                entries[f"binaries/{place}"] = library.read_bytes()
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in entries.items():
                archive.writestr(name, content)
        return buffer.getvalue()

    def _description(self) -> bytes:
        plant = self.plant
        sampled = f"{plant.step:g} {_text(plant.time_unit)}".strip()
        root = Element(
            "fmiModelDescription",
            fmiVersion="2.0",
            modelName=self.name,
            guid=self.guid,
            description=f"Sampled every {sampled}. Its outputs are {lag(plant)} sample(s) late.",
            generationTool=f"lfno {__version__}",
            variableNamingConvention="flat",
        )
        abilities = SubElement(
            root,
            "CoSimulation",
            modelIdentifier=self.name,
            canHandleVariableCommunicationStepSize="true",
            canNotUseMemoryManagementFunctions="true",
            canGetAndSetFMUstate="true",
        )
        SubElement(SubElement(abilities, "SourceFiles"), "File", name="unit.c")
        channels = plant.inputs + plant.constants + plant.outputs
        if units := sorted({_text(channel.unit) for channel in channels} - {""}):
            definitions = SubElement(root, "UnitDefinitions")
            definitions.extend(Element("Unit", name=unit) for unit in units)
        SubElement(root, "DefaultExperiment", startTime="0", stepSize=repr(plant.step))
        SubElement(root, "ModelVariables").extend(self._variables())
        structure = SubElement(root, "ModelStructure")
        outputs = range(len(channels) - len(plant.outputs) + 1, len(channels) + 1)
        # Once it runs, only a step changes the outputs, so a feedback loop is not algebraic.
        for kind, facts in {"Outputs": {"dependencies": ""}, "InitialUnknowns": {}}.items():
            unknowns = (Element("Unknown", facts, index=str(k)) for k in outputs)
            SubElement(structure, kind).extend(unknowns)
        ElementTree.indent(root)
        return ElementTree.tostring(root, "UTF-8", xml_declaration=True)

    def _variables(self) -> list[Element]:
        plant, variables = self.plant, []
        kinds = {"input": plant.inputs, "parameter": plant.constants, "output": plant.outputs}
        listed = [(kind, channel) for kind, channels in kinds.items() for channel in channels]
        names: dict[int, str] = {}
        for index in reversed(range(len(listed))):  # An output keeps a name that it shares.
            names[index] = _text(listed[index][1].name) or "unnamed"
            while list(names.values()).count(names[index]) > 1:
                names[index] += f"_{listed[index][0]}"
        for index, (kind, channel) in enumerate(listed):
            variable = Element(
                "ScalarVariable",
                name=names[index],
                valueReference=str(index),
                description=f"Trained from {channel.low:.6g} to {channel.high:.6g}",
                causality=kind,
                variability="fixed" if kind == "parameter" else "continuous",
            )
            real = SubElement(variable, "Real")
            if unit := _text(channel.unit):
                real.set("unit", unit)
            if kind != "output":
                real.set("start", repr(channel.centre))
            variables.append(variable)
        return variables


def _text(name: str) -> str:
    return _NOT_IN_A_NAME.sub(" ", name).strip()
