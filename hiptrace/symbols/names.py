"""Names fit for a table or a timeline.

A short name is the full one less its return type, parameters and well-known namespaces, spelt the same
whichever compiler and demangler it came through. If that is still long, only its telling words are kept,
and a checksum of the whole keeps it apart from its siblings.
"""

from __future__ import annotations

import re
import zlib

from hiptrace.symbols.mangling import demangle, leading_identifiers, without_stub, without_suffix
from hiptrace.trace.catalog import Name

MAX_SHORT_CHARS = 80
_MIN_WORD_CHARS = 12
_CHECKSUM_CHARS = len("~123abc")


def _nested(opening: str, closing: str, depth: int, other: str = "") -> str:
    """A pattern for a bracketed group. It never backtracks, so unbalanced text costs linear time."""
    plain = f"[^{opening}{closing}()]++|{other}" if other else f"[^{opening}{closing}]++"
    inner = f"|{_nested(opening, closing, depth - 1, other)}" if depth > 1 else ""
    return rf"\{opening}(?:{plain}{inner})*+\{closing}"


_PARENS = _nested("(", ")", 8)
_ANGLES = _nested("<", ">", 8)
_REVERSED_PARAMETERS = re.compile(rf"(?:&* ?tsnoc )?{_nested(')', '(', 12)}(?=[^ ])")
_REVERSED_NAME = re.compile(rf"(?:[^ <>()]++|{_nested('>', '<', 12)}|{_nested(')', '(', 4)})++(?= )")

_LIBRARY_NAMESPACES = frozenset(
    """
    std __1 __cxx11 __4 detail impl Impl internal cuda hip at native c10 binary_internal memory templates
    rocprim hipcub cub thrust hip_rocprim cuda_cub system Kokkos Experimental RAJA policy Eigen
    ck ck_tile tensor_operation tensor_layout element_wise cutlass cute
    """.split()  # noqa: SIM905
)
_VERSIONED_NAMESPACE = re.compile(r"(?:ROCPRIM|HIPCUB|THRUST|CUB)_\w+_NS|_INTERNAL_\w+|_GLOBAL__N_\w+")
_WORD_CHARS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
_SPELLINGS = (
    ("unsigned long long", "ulonglong"),
    ("unsigned ", "u"),
    ("std::bfloat16_t", "__bf16"),
    ("(anonymous namespace)::", ""),
    ("<unnamed>::", ""),
    ("[abi:cxx11]", ""),
    ("ck::tensor_operation::device::", ""),
    # One source has these types under other names on each platform.
    *((spelling, "hipStream_t") for spelling in ("ihipStream_t*", "CUstream_st*")),
    *((spelling, "hipEvent_t") for spelling in ("ihipEvent_t*", "CUevent_st*")),
    (" >", ">"),
    (",>", ">"),  # An empty pack.
)
_LITERAL_CAST = re.compile(r"\([\w: ]++\)(?=-?\d)")
_LITERAL_SUFFIX = re.compile(r"([< ]-?\d++)(?:ul{0,2}|ll?)\b")
_LAMBDA = re.compile(rf"\{{lambda({_PARENS})#(\d+)\}}")
_OUTER_LAMBDA = re.compile(r"\(\)::operator\(\)\(\)(?: const)?::lambda#")
_CALL_OPERATOR = re.compile(rf"::operator\(\)(?:{_ANGLES})?(?:{_PARENS}(?: const)?(?=::)|$)")
# The template arguments of an enclosing function already say what its parameters are.
_IMPLIED_PARAMETERS = re.compile(rf">{_PARENS}(?: const)?(?=::)")
_INNER_RETURN_TYPE = re.compile(r"(?:void|auto|bool|int|float|double|hipError_t) (?!const|vol|_)(?=\w)")
_NVCC_LAMBDA = re.compile(rf"__nv_h?dl_wrapper_t{_ANGLES}")
_NVCC_LAMBDA_TAG = re.compile(
    r", &\(?(?:\w+ )?([\w:]++(?:<[^<>]*+>)?)(?:\([^()]*+\)(::\w+))?.{0,200}?, (\d+)>"
)

# Clang 17 and later may put a value's declared type before a template argument, which the demangler does
# not know. Read as two more arguments, a marker and that type, the back references stay right.
_TYPED_ARGUMENT = re.compile(r"Tn(?=[A-Z]|[a-z][LXJ])")
_MARKER = "1234567891"
_MARKED_TYPE = re.compile(rf"{_MARKER}, (?:[^,<>()]++|{_PARENS}|{_nested('<', '>', 6, _PARENS)})++, ")

# Those of an enclosing function, those of a library's own lambda, and a bare index.
_DULL_PARAMETERS = re.compile(rf"{_PARENS}(?: const)?(?=::)|>::lambda#\d++{_PARENS}|\(int\)")
_WORD = re.compile(r"signed char|[A-Za-z_$][\w$]*+(?:(?:::\w++)?::lambda#\d++(?![.\d]))?")
_ELEMENT_TYPE = re.compile(
    r"u?(?:char|short|int|long|longlong)|signed char|float|double|complex|OpaqueType"
    r"|_*(?:hip_|nv_)?(?i:half|b?float\d+\w*|bf16)"
)
_LEADING_NUMBERS = re.compile(r"\d++(?:, \d++)*")
_DULL_WORDS = frozenset(
    """
    lambda const true false void bool char uint operator array Array tuple Tuple sequence Sequence type
    integral_constant gpu_kernel_impl gpu_kernel_impl_nocast gpu_index_kernel TensorIterator
    TensorIteratorBase Tensor Scalar ArrayRef OffsetCalculator TrivialOffsetCalculator LoadWithoutCast
    StoreWithoutCast AUnaryFunctor BUnaryFunctor BinaryFunctor ReduceOp func_wrapper_t TensorListMetadata
    CUDAGeneratorImpl PhiloxCudaState default_config kernel_config empty_type identity_decomposer
    device_ptr normal_iterator wrapped_function for_each_f unary_transform_functor binary_transform_functor
    HIP Cuda RangePolicy
    """.split()  # noqa: SIM905
)


def kernel_name(text: str) -> Name:
    """Takes a symbol, mangled or not, or a name that another tool has demangled."""
    symbol = without_stub(without_suffix(text)) or text
    full, short = _describe(symbol)
    return Name(symbol, full, short)


def function_name(symbol: str) -> str:
    """The short name of a host function."""
    return _describe(symbol.partition(".")[0])[1]


def _describe(symbol: str) -> tuple[str, str]:
    if not symbol.startswith("_Z"):
        return symbol, _shorten(symbol)
    full = demangle(symbol) or _demangle_typed_arguments(symbol)
    if full:
        return full, _shorten(full)
    name = _without_namespaces("::".join(part for _, part in leading_identifiers(symbol)))
    return symbol, _with_checksum(name, symbol) if name else _shorten(symbol)


def _demangle_typed_arguments(symbol: str) -> str | None:
    marked = demangle(_TYPED_ARGUMENT.sub(f"Li{_MARKER}E", symbol)) if "Tn" in symbol else None
    # The parameters refer to template arguments by position, so they would come out wrong.
    return marked and _MARKED_TYPE.sub("", _without_parameters(marked))


def _shorten(full: str) -> str:
    name = _simplify(full) if "(" in full or "<" in full or "::" in full else full
    if len(name) <= MAX_SHORT_CHARS:
        return name or full[:MAX_SHORT_CHARS]
    head, _, arguments = name.partition("<")
    words = _telling_words(arguments, MAX_SHORT_CHARS - _CHECKSUM_CHARS - len(head))
    return _with_checksum(f"{head}<{', '.join(words)}>" if words else head, name)


def _telling_words(arguments: str, room: int) -> list[str]:
    """The functors and the lambdas' functions; then element types and sizes, as room allows."""
    found = dict.fromkeys(
        _WORD.findall(_DULL_PARAMETERS.sub("", arguments) if "(" in arguments else arguments)
    )
    telling = [word for word in found if word not in _DULL_WORDS and not word.startswith("wrapped_")]
    words: list[str] = []
    for word in sorted(telling, key=lambda word: _ELEMENT_TYPE.fullmatch(word) is not None):
        if not words and room > _MIN_WORD_CHARS:
            word = word[: room - 2]
        if len(word) + 2 <= room:
            words.append(word)
            room -= len(word) + 2
    sizes = _LEADING_NUMBERS.match(arguments)
    return [sizes[0], *words] if sizes and len(sizes[0]) + 2 <= room else words


def _with_checksum(label: str, whole: str) -> str:
    room = MAX_SHORT_CHARS - _CHECKSUM_CHARS
    if len(label) > room:
        label = label[: boundary if (boundary := label.rfind("_", room // 2, room + 1)) > 0 else room]
    return f"{label}~{zlib.crc32(whole.encode(errors='replace')) & 0xFFFFFF:06x}"


def _simplify(full: str) -> str:
    name = _without_parameters(full)
    for long, short in _SPELLINGS:
        name = name.replace(long, short)
    name = _without_namespaces(name)
    name = _LITERAL_SUFFIX.sub(r"\1", name) if _LITERAL_SUFFIX.search(name) else name
    if "(" in name:
        name = _simplify_lambdas(_LITERAL_CAST.sub("", name))
    if name.startswith("void "):
        return name.removeprefix("void ")
    # Only a template's name carries a return type.
    own = _REVERSED_NAME.match(name[::-1]) if name.endswith(">") and " " in name else None
    return name[-own.end() :] if own else name


def _without_parameters(full: str) -> str:
    parameters = _REVERSED_PARAMETERS.match(full[::-1])
    return full[: -parameters.end()] if parameters else full


def _without_namespaces(name: str) -> str:
    *qualified, last = name.split("::")
    kept = []
    for piece in qualified:
        before = piece.rstrip(_WORD_CHARS)
        scope = piece[len(before) :]
        known = scope in _LIBRARY_NAMESPACES or ("_" in scope and _VERSIONED_NAMESPACE.fullmatch(scope))
        kept.append(before if known else f"{piece}::")
    return "".join(kept) + last


def _simplify_lambdas(name: str) -> str:
    """Turns f()::{lambda()#3}::operator()() const::{lambda(int)#1} into f()::lambda#3.1(int)."""
    if "__nv_" in name:
        name = _NVCC_LAMBDA.sub(_nvcc_lambda, name)
    if "{" in name:
        name = _LAMBDA.sub(lambda match: f"lambda#{match[2]}{match[1]}", name)
        name = _CALL_OPERATOR.sub(_call_operator, _OUTER_LAMBDA.sub(".", name))
        name = _IMPLIED_PARAMETERS.sub(">", name)
    # One demangler prints the return type of a lambda's enclosing function, and the other does not.
    return _INNER_RETURN_TYPE.sub(lambda match: match[0] * (name[match.start() - 1] not in "< &"), name)


def _call_operator(match: re.Match[str]) -> str:
    return match[0].removeprefix("::operator()").removesuffix(" const")


def _nvcc_lambda(wrapper: re.Match[str]) -> str:
    """In host code nvcc replaces a device lambda with a wrapper, tagged with its function and number."""
    tag = _NVCC_LAMBDA_TAG.search(wrapper[0])
    return f"{tag[1]}{tag[2] or ''}::lambda#{tag[3]}" if tag else wrapper[0]
