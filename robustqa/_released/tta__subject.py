from torch import Tensor

from robustqa.tta.adapted_model import AdaptedModel, entropy, soft_cross_entropy

Subject = AdaptedModel


def cross_entropy(target: Tensor, logits: Tensor) -> Tensor:
    return soft_cross_entropy(logits, target)
