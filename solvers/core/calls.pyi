# Each task's signature, for type checkers. `python -m tests.stub` writes this file from the request types.
from collections.abc import Mapping
from typing import Any, Generic, Literal, TypeVar, overload

from solvers import contracts, control, mdp, options
from solvers.core.spec import Spec

Answer = TypeVar("Answer")

class Calls(Generic[Answer]):
    @overload
    def __call__(
        self: Calls[mdp.Solution],
        *,
        model: mdp.TableModel | mdp.ArraysModel | mdp.GridModel | mdp.FormulaModel | Mapping[str, Any] | Any,
        criterion: mdp.Discounted
        | mdp.FiniteHorizon
        | mdp.Total
        | mdp.Average
        | mdp.Reach
        | Mapping[str, Any],
        tolerance: float = ...,
        uncertainty: mdp.IntervalUncertainty
        | mdp.BudgetUncertainty
        | mdp.L1Uncertainty
        | mdp.SamplingUncertainty
        | Mapping[str, Any]
        | None = ...,
        scenarios: mdp.Scenarios | Mapping[str, Any] | None = ...,
        method: mdp.Auto
        | mdp.ValueIteration
        | mdp.PolicyIteration
        | mdp.ModifiedPolicyIteration
        | mdp.LinearProgram
        | mdp.BackwardInduction
        | Mapping[str, Any] = ...,
        start: int | str | dict[str, float | list[float]] | Any | None = ...,
        limits: list[mdp.Limit] = ...,
        parent: mdp.Solution | None = ...,
    ) -> mdp.Solution: ...
    @overload
    def __call__(
        self: Calls[mdp.Evaluation],
        *,
        model: mdp.TableModel | mdp.ArraysModel | mdp.GridModel | mdp.FormulaModel | Mapping[str, Any] | Any,
        criterion: mdp.Discounted
        | mdp.FiniteHorizon
        | mdp.Total
        | mdp.Average
        | mdp.Reach
        | Mapping[str, Any],
        policy: mdp.FormulaRule | dict[str, int | str | None] | Mapping[str, Any] | Any,
        tolerance: float = ...,
        uncertainty: mdp.IntervalUncertainty
        | mdp.BudgetUncertainty
        | mdp.L1Uncertainty
        | mdp.SamplingUncertainty
        | Mapping[str, Any]
        | None = ...,
        scenarios: mdp.Scenarios | Mapping[str, Any] | None = ...,
        start: int | str | dict[str, float | list[float]] | Any | None = ...,
        outcome: mdp.OutcomeRequest | Mapping[str, Any] | None = ...,
        parent: mdp.Evaluation | None = ...,
    ) -> mdp.Evaluation: ...
    @overload
    def __call__(
        self: Calls[mdp.MdpBounds],
        *,
        model: mdp.TableModel | mdp.ArraysModel | mdp.GridModel | mdp.FormulaModel | Mapping[str, Any] | Any,
        criterion: mdp.Discounted | mdp.FiniteHorizon | mdp.Total | mdp.Average | Mapping[str, Any],
        policy: mdp.FormulaRule | dict[str, int | str | None] | Mapping[str, Any] | Any,
        start: int | str | dict[str, float | list[float]],
        penalty: Literal["policy_value", "none"] = ...,
        target_width: float | None = ...,
        paths: int | None = ...,
        confidence: float = ...,
        seed: int = ...,
        parent: mdp.MdpBounds | None = ...,
    ) -> mdp.MdpBounds: ...
    @overload
    def __call__(
        self: Calls[mdp.Approximation],
        *,
        model: mdp.TableModel | mdp.ArraysModel | mdp.GridModel | mdp.FormulaModel | Mapping[str, Any] | Any,
        criterion: mdp.Discounted
        | mdp.FiniteHorizon
        | mdp.Total
        | mdp.Average
        | mdp.Reach
        | Mapping[str, Any],
        tolerance: float = ...,
        uncertainty: mdp.IntervalUncertainty
        | mdp.BudgetUncertainty
        | mdp.L1Uncertainty
        | mdp.SamplingUncertainty
        | Mapping[str, Any]
        | None = ...,
        scenarios: mdp.Scenarios | Mapping[str, Any] | None = ...,
        method: mdp.Aggregation | mdp.ApproximateLp | mdp.ForwardAdp | Mapping[str, Any] = ...,
        compare: bool = ...,
        seed: int = ...,
        parent: mdp.Approximation | None = ...,
    ) -> mdp.Approximation: ...
    @overload
    def __call__(
        self: Calls[mdp.Learned],
        *,
        criterion: mdp.Discounted | mdp.FiniteHorizon | mdp.Total | mdp.Average | Mapping[str, Any],
        model: mdp.TableModel
        | mdp.ArraysModel
        | mdp.GridModel
        | mdp.FormulaModel
        | Mapping[str, Any]
        | Any
        | None = ...,
        experience: Any | None = ...,
        steps: int | None = ...,
        start: int | str | dict[str, float | list[float]] | None = ...,
        episode_length: int | None = ...,
        initial_q: float | None = ...,
        step_size: Spec | float | Mapping[str, Any] | None = ...,
        exploration: Spec | Mapping[str, Any] = ...,
        tolerance: float | None = ...,
        seed: int = ...,
        parent: mdp.Learned | None = ...,
    ) -> mdp.Learned: ...
    @overload
    def __call__(
        self: Calls[options.OptionPrice],
        *,
        option: options.Option | Mapping[str, Any],
        market: contracts.BlackScholes
        | contracts.Heston
        | options.Binomial
        | options.Paths
        | Mapping[str, Any],
        valuation_date: Any | None = ...,
        day_count: Literal["act_365", "act_360", "act_act", "30_360", "30e_360"] = ...,
        method: options.AutoPricing
        | options.Lattice
        | options.Lsm
        | options.TsitsiklisVanRoy
        | Mapping[str, Any] = ...,
        greeks: bool = ...,
        seed: int = ...,
        parent: options.OptionPrice | None = ...,
    ) -> options.OptionPrice: ...
    @overload
    def __call__(
        self: Calls[options.OptionBounds],
        *,
        option: options.Option | Mapping[str, Any],
        market: contracts.BlackScholes
        | contracts.Heston
        | options.Binomial
        | options.Paths
        | Mapping[str, Any],
        valuation_date: Any | None = ...,
        day_count: Literal["act_365", "act_360", "act_act", "30_360", "30e_360"] = ...,
        target_width: float | None = ...,
        martingale: Spec | Mapping[str, Any] = ...,
        regressor: Spec | Mapping[str, Any] | None = ...,
        confidence: float = ...,
        seed: int = ...,
        parent: options.OptionBounds | None = ...,
    ) -> options.OptionBounds: ...
    @overload
    def __call__(
        self: Calls[options.ChainPrices],
        *,
        rows: Any,
        valuation_date: Any | None = ...,
        day_count: Literal["act_365", "act_360", "act_act", "30_360", "30e_360"] = ...,
        defaults: options.ChainDefaults | Mapping[str, Any] = ...,
        dividends: Any | None = ...,
        date_order: Literal["day_first", "month_first"] | None = ...,
        expiry_time: Any | None = ...,
        greeks: bool = ...,
        shifts: Spec | Mapping[str, Any] | None = ...,
        parent: options.ChainPrices | None = ...,
    ) -> options.ChainPrices: ...
    @overload
    def __call__(
        self: Calls[contracts.ContractValue],
        *,
        market: contracts.BlackScholes
        | contracts.Heston
        | contracts.HullWhite
        | contracts.ForwardCurve
        | contracts.FormulaMarket
        | Mapping[str, Any],
        contract: contracts.FormulaContract
        | contracts.Swaption
        | contracts.Bond
        | contracts.Storage
        | contracts.Swing
        | Mapping[str, Any],
        valuation_date: Any | None = ...,
        day_count: Literal["act_365", "act_360", "act_act", "30_360", "30e_360"] = ...,
        target_width: float | None = ...,
        confidence: float = ...,
        greeks: bool = ...,
        exposure_quantile: float = ...,
        date_order: Literal["day_first", "month_first"] | None = ...,
        seed: int = ...,
        parent: contracts.ContractValue | None = ...,
    ) -> contracts.ContractValue: ...
    @overload
    def __call__(
        self: Calls[control.ControlSolution],
        *,
        problem: Spec | control.InvestmentProblem | Mapping[str, Any],
        method: control.AutoControl
        | control.TwoNetworks
        | control.ControlRegression
        | control.PolicyGradient
        | Mapping[str, Any] = ...,
        paths: int | None = ...,
        target_width: float | None = ...,
        seed: int = ...,
        parent: control.ControlSolution | None = ...,
    ) -> control.ControlSolution: ...
    @overload
    def __call__(
        self: Calls[control.ControlBounds],
        *,
        problem: Spec | control.InvestmentProblem | Mapping[str, Any],
        method: control.AutoControl
        | control.TwoNetworks
        | control.ControlRegression
        | control.PolicyGradient
        | Mapping[str, Any] = ...,
        paths: int | None = ...,
        target_width: float | None = ...,
        seed: int = ...,
        policy: control.FormulaPolicy | control.ControlSolution | Mapping[str, Any] | Any | None = ...,
        penalty: Literal["policy_value", "none"] = ...,
        confidence: float = ...,
        parent: control.ControlBounds | None = ...,
    ) -> control.ControlBounds: ...
