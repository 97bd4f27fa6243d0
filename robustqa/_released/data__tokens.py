from robustqa.data.fields import _SURROGATE
from robustqa.data.tokens import PairTokenizer

Encoder = PairTokenizer
SURROGATE = _SURROGATE
