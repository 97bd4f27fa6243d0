from robustqa.data.tokens import PairTokenizer

Encoder = PairTokenizer
