"""What trying a model and its loss on a few examples has shown."""

from dataclasses import dataclass, field


@dataclass
class Traits:
    """Filled in by `inspection.open_task`."""

    example_bytes: float = 0
    operations: int = 0
    output_axes: int = 0
    read: list[bool] = field(default_factory=list)
    """For each tensor of the outputs, whether the loss depends on it."""
    batch_first: bool = False
    """Whether the outputs and the labels are plain tensors with one row for each example."""
    rowwise: bool = False
    """Whether the model's types prove that it treats each row of a batch by itself, and only reads its inputs."""
    pools: bool = False
    """Whether the model takes the maxima of windows of images."""
    floats_only: bool = False
    """Whether whole-number inputs must be turned into floats."""
    inputs_require_grad: bool = False
    model_differentiates: bool = False
    """Whether the forward pass takes a derivative, and so fails without autograd."""
    loss_differentiates: bool = False
    stateful: bool = False
    """Whether running the model moves its buffers."""
    needs_pairs: bool = False
    """Whether the model fails on a batch of one, which it is then given twice."""
    loss_reads_weights: bool = False
    random: bool = False
    model_coupling: str | None = None
    """Why an example's output depends on more than its input, if it does."""
    loss_coupling: str | None = None
    """Why a batch's loss cannot be put together from the losses of its parts, if it cannot."""
    loss_scale: float = 0
    """The mean |loss| of single examples, by which rounding is judged where their sum cancels."""
    sampled_loss: float = 0
    """The sum of loss × mass over some distinct examples."""
