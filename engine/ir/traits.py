"""What tools may assume about an op, so that none of them has to know its name."""

from typing import Literal, NamedTuple


class Index(NamedTuple):
    """The input at `position` holds indices into the input at `table`."""

    position: int
    table: int = 0
    axis: int | None = 0  # Unless `axis` or `dim` is an attribute. None: a column for each axis.


class Traits(NamedTuple):
    """Declared where an op is defined. They hold whoever runs the node, and default to "no"."""

    labels: tuple[str, ...] = ()  # The words that `info node` shows. No tool reads them.

    # Where its result comes from.
    constant: bool = False  # It is the same at every step, like a weight.
    stored: bool = False  # The file holds its values; nothing is computed.
    random: bool = False
    random_if_given: int | None = None  # It may be random when the input at this position is there.
    drops: bool = False  # It is random only in training, as a dropout is.
    reads_only: Literal["shape", "length"] | None = None  # It looks at no element.
    fills_shape: bool = False  # It makes data of the sizes that it is given.
    sized_by_values: bool = False  # For a primitive: its operands' types do not tell its result's.
    overwrites_input: bool = False  # It names an input only to write to it.

    # How it moves elements about.
    moves: Literal["first", "all"] | None = None  # It gives only values of these inputs.
    passes_all_on: bool = False  # Every element of its first input is in its result.
    view: Literal["plain", "strided", "if_in_order", "if_same_dtype"] | None = None  # Of input 0.
    reshapes: bool = False  # To the sizes in its second input, or in the attribute `shape`.
    slices: bool = False  # By `starts`, `ends` and `axes`, as inputs or attributes.
    resizes: bool = False  # To the sizes in its fourth input, if that is given.
    scans: bool = False  # Its body gets one slice of the last inputs in each iteration.
    makes_maps: bool = False  # Each row becomes a map, with the keys in its one attribute.
    indices: tuple[Index, ...] = ()

    # How it changes the dtype.
    casts: bool = False  # Numbers that do not fit wrap around.
    recodes: Literal["same", "cast", "quantise", "dequantise"] | None = None  # One input, as it is.
    scale_at: int | None = None  # Its result is quantised by this input and the zero point next.
    rounds: bool = False  # To whole numbers.
    fits_range: bool = False  # It quantises to the range of its values, so it cannot saturate.

    # What it computes.
    fusion: Literal["joins", "starts"] | None = None  # Only an elementwise op joins a fused group.
    product: Literal["matmul", "gemm", "conv", "conv_transpose"] | None = None  # As ONNX has them.
    channels_last: bool = False  # Its images and filters have their channels on the last axis.
    normalises: bool = False  # It divides by a sum of squares.
    statistics_at: int | None = None  # This input is a running mean, and the next the variance.
    sums: bool = False  # Along some axes, so that zeros add nothing.
    divides: bool = False  # Its first input by its second, which may trap if they are integers.
    recurrent: bool = False  # It runs along the time axis of its first input.
    lengths_at: int | None = None  # This input has each row's length: padding must come last.
    has_trees: bool = False  # Its attributes hold decision trees, as in `ai.onnx.ml`.
    scales_features: bool = False  # By the attributes `offset` and `scale`, as in `ai.onnx.ml`.
    takes_probabilities: bool = False
    tests_finite: bool = False  # It is how a model guards against a NaN or an Inf.
    takes_mask: bool = False  # A -inf in its input is meant, and counts for nothing.
    makes_mask: bool = False  # A -inf in its result is meant.
    spreads_nan: bool = False  # Where it is opaque, a NaN in an operand accounts for one it gives.

    # What it does near zero.
    guards: Literal["adding", "clamping"] | None = None  # How it can keep a value off zero.
    infinite_at_zero: int | None = None  # A zero in the input at this position gives an infinity.
    takes_root: bool = False
    takes_logarithm: bool = False

    # Of one node in a PyTorch graph.
    drew: bool = False  # It took random numbers when it was recorded, and takes the same again.
    differentiable: tuple[int, ...] = ()  # The positions of the inputs that need a gradient.


NO_TRAITS = Traits()
