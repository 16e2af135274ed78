"""XLA's foreign function interface, through which a compiled program on the CPU calls Python.

The structures are the leading fields of those in TensorFlow's `include/xla/ffi/api/c_api.h`.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_hrl.xla import private

Handler = Callable[[list[int], list[int]], None]  # the addresses of the operands and the results

_VERSION = (0, 4)  # Another may lay the structures out differently.
_LIBRARY = {
    "darwin": "libtensorflow_cc.2.dylib",
    "win32": "python/_pywrap_tensorflow_common.dll",
}.get(sys.platform, "libtensorflow_cc.so.2")
_MODULE = """
func.func public @main({parameters}) -> ({result_types}) {{
  {results} = stablehlo.custom_call @{name}({operands})
    {{api_version = 4 : i32, backend_config = {{}}, has_side_effect = true}}
    : ({operand_types}) -> ({result_types})
  return {results} : {result_types}
}}
"""


def _structure(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


_HEAD = {"size": c_size_t, "extension": c_void_p}
_Version = _structure(**_HEAD, major=c_int, minor=c_int)
_Metadata = _structure(size=c_size_t, version=_Version)
_MetadataRequest = _structure(size=c_size_t, kind=c_int, next=c_void_p, metadata=POINTER(_Metadata))
_Buffer = _structure(**_HEAD, dtype=c_int, data=c_size_t)
_Buffers = _structure(**_HEAD, count=c_int64, kinds=c_void_p, items=POINTER(POINTER(_Buffer)))
_CallFrame = _structure(
    **_HEAD, api=c_void_p, context=c_void_p, stage=c_int, operands=_Buffers, results=_Buffers
)
_Execute = CFUNCTYPE(c_void_p, POINTER(_CallFrame))
_Text = _structure(characters=c_char_p, length=c_size_t)
_Stages = _structure(before=c_void_p * 3, execute=_Execute, record=c_void_p)
_Registration = _structure(**_HEAD, name=_Text, platform=_Text, stages=_Stages, traits=c_uint32)
_Register = CFUNCTYPE(c_void_p, POINTER(_Registration))
_Api = _structure(
    **_HEAD, version=_Version, internal=c_void_p, error_functions=c_void_p * 3, register=_Register
)
_REGISTERED: list[Any] = []  # XLA keeps pointers into these for good.


def register(name: str, handler: Handler) -> bool:
    """Makes `handler`, which must not raise, the target `name`. Says whether that was possible."""
    if (api := _api()) is None:
        return False
    stages = _Stages(execute=_Execute(functools.partial(_execute, handler)))
    texts = (_Text(text, len(text)) for text in (name.encode(), b"Host"))
    _REGISTERED.append(_Registration(ctypes.sizeof(_Registration), None, *texts, stages))
    return api.register(_REGISTERED[-1]) is None


def custom_call(
    name: str, operands: Sequence[tf.Tensor], results: Sequence[tf.TensorSpec]
) -> list[tf.Tensor]:
    """Calls a registered target, in a function that XLA compiles."""
    # TensorFlow's own custom call uses an older convention, with no C function to register by.
    module = _MODULE.format(
        name=name,
        parameters=", ".join(f"%operand{i}: {_type(x)}" for i, x in enumerate(operands)),
        operands=", ".join(f"%operand{i}" for i in range(len(operands))),
        results=", ".join(f"%result{i}" for i in range(len(results))),
        operand_types=", ".join(map(_type, operands)),
        result_types=", ".join(map(_type, results)),
    )
    shapes, types = [x.shape for x in results], [x.dtype for x in results]
    return private.xla_call_module(
        operands, version=9, module=module, Sout=shapes, Tout=types, platforms=["CPU"]
    )


def _api() -> Any:
    try:
        get_api = ctypes.CDLL(str(Path(tf.__file__).parent / _LIBRARY)).XLA_FFI_GetApi
    except (OSError, AttributeError):  # Other platforms' builds need not export it.
        return None
    get_api.restype = POINTER(_Api)
    api = get_api().contents
    return api if (api.version.major, api.version.minor) == _VERSION else None


def _execute(handler: Handler, pointer: Any) -> None:
    frame = pointer.contents
    if frame.extension:  # No call: XLA is asking which version the handler was written for.
        metadata = _MetadataRequest.from_address(frame.extension).metadata.contents
        metadata.version = _Version(ctypes.sizeof(_Version), None, *_VERSION)
    else:
        handler(_addresses(frame.operands), _addresses(frame.results))


def _addresses(buffers: Any) -> list[int]:
    return [item.contents.data for item in buffers.items[: buffers.count]]


def _type(x: Any) -> str:
    bits = 1 if x.dtype.is_bool else 8 * x.dtype.size
    kind = "f" if x.dtype.is_floating else "ui" if x.dtype.is_unsigned else "i"
    return f"tensor<{''.join(f'{size}x' for size in x.shape)}{kind}{bits}>"
