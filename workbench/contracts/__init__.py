"""What standards promise about a result: intervals, and verdicts against them."""

from workbench.contracts.catalogue import CONTRACTS, allowed, find_contract, judge, prepare_bounds
from workbench.contracts.records import VERDICT_DTYPE, VERDICTS, Bounds, Contract, Verdict

__all__ = [
    "CONTRACTS",
    "VERDICTS",
    "VERDICT_DTYPE",
    "Bounds",
    "Contract",
    "Verdict",
    "allowed",
    "find_contract",
    "judge",
    "prepare_bounds",
]
