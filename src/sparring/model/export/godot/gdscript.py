"""A network as GDScript, for runtime.gd."""

import torch.nn.functional as F
from torch import Tensor

from sparring.model.export.script import BLOCK, Script


class GdScript(Script):
    declaration = "var {} := {}"

    def resource(self) -> str:
        """The weights, as a text resource, which an export of the game takes along by itself."""
        arrays = (", ".join(f"{each:.9g}" for each in own.tolist()) for own in self.numbers)
        numbers = ",\n".join(f"PackedFloat32Array({each})" for each in arrays)
        return (
            '[gd_resource type="Resource" format=3]\n\n[resource]\n'
            f"metadata/matrices = {self.matrices}\nmetadata/numbers = [{numbers}]\n"
        )

    def _matrix(self, weight_OI: Tensor, bias_O: Tensor | None) -> int:
        outputs, inputs = weight_OI.shape
        bias_O = weight_OI.new_zeros(outputs) if bias_O is None else bias_O
        weight_OI = F.pad(weight_OI, (0, -inputs % BLOCK, 0, -outputs % BLOCK))
        # Block after block along the inputs, and each block by column.
        blocks = weight_OI.view(len(weight_OI) // BLOCK, BLOCK, -1).transpose(1, 2)
        self.matrices.append([self._array(blocks), self._array(bias_O), outputs])
        return len(self.matrices) - 1
