from robustqa.results._sweeps import SWEEP, SWEEP_VERSION, Cell
