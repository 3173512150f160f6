"""Decides which searches to run, and which of the models that they find is written."""

import math
from contextlib import suppress

from ...engine.formats.onnx.restoring.blending import Blend
from .candidates import Candidate, Limits, best_of
from .checking import Draft
from .climbing import Climb
from .hazards import index_sums, overflows
from .search import SiteSearch
from .survey import Survey
from .trials import BlendTrials, Choice

_SPARE_SECONDS = 10  # For a search of the sites, once another model has reached the goal.
_TRIALS_FOR_SITE = 2
_USELESS = 0.5  # No trade is offered with this error.


class Chooser:
    def __init__(self, survey: Survey, draft: Draft, limits: Limits) -> None:
        self.survey, self.draft, self.limits = survey, draft, limits
        self.search: SiteSearch | None = None  # The last one.
        self.as_converted = draft.candidate(frozenset())
        self.as_converted.estimate = survey.before
        self.as_converted.size = survey.converted_bytes / survey.original_bytes
        self.trade: Candidate | None = None  # Small and fast, though it misses the goal.
        self.runtime_floor: float | None = None  # With all restored, if even that is off.
        self.trials = 0
        self.was_interrupted = False
        self._choices: list[Candidate] = []  # What the searches of the sites ended with.
        self._climb = Climb(survey, draft, limits)

    def write_best(self) -> Candidate:
        """Samples that were held back and miss the goal join a second search, and all a third."""
        survey = self.survey
        try:
            with self.draft.beside_original():
                best = self._search()
                for is_last in (False, True):
                    missed = [s for s in survey.held_back if best.error([s]) > survey.goal.error]
                    if not (missed and self._reaches(best)):
                        break
                    survey.tune_on(survey.held_back if is_last else missed)
                    best = self._search()
                self._find_trade(best)
        except KeyboardInterrupt:
            self.was_interrupted = True
            for candidate in self._contenders():
                if not candidate.size:
                    self.draft.write(candidate)
            best = self._best()
        self.draft.write(best)
        return best

    def _reaches(self, candidate: Candidate) -> bool:
        is_near = candidate.error(self.survey.tuning) <= self.survey.goal.error
        return is_near and self.limits.allow(candidate)

    @property
    def plans(self) -> list[Candidate]:
        tried = self.draft.candidates.values()
        return [one for one in tried if isinstance(one.design, tuple) and one.there]

    def _contenders(self) -> list[Candidate]:
        found = [*self._choices, *(plan for plan in self.plans if not plan.problems)]
        # A search may have restored more than these samples need, to leave headroom.
        is_settled = any(map(self.limits.allow, self._choices))
        return found if is_settled else [*found, self.as_converted]

    def _best(self) -> Candidate:
        return best_of(self._contenders(), self.survey.tuning, self.survey.goal.error, self.limits)

    def _search(self) -> Candidate:
        """The check of the best may show more error than onnxruntime did, and then it goes on."""
        survey, draft, given = self.survey, self.draft, self.as_converted
        if not draft.untimed:
            draft.measure(given.design)
        is_healthy = self._reaches(given) and survey.before.error <= survey.goal.error
        has_searched_sites = False
        while True:
            if not (draft.untimed or (is_healthy and given.is_worthwhile)) and survey.layers:
                self._climb.run()
            if not has_searched_sites and self._are_sites_worth_trying():
                self._search_sites()
                has_searched_sites = True
            if (best := self._best()).is_checked:
                return best
            draft.check(best)

    def _are_sites_worth_trying(self) -> bool:
        survey = self.survey
        runs = len(survey.sites.all) * len(survey.tuning) * _TRIALS_FOR_SITE
        if not self.plans or runs * survey.seconds_for_run <= _SPARE_SECONDS:
            return True
        return self.limits.allow(self.as_converted) and not any(map(self._reaches, self.plans))

    def _search_sites(self) -> None:
        survey, draft = self.survey, self.draft
        run, sites, peaks = survey.run, survey.sites, survey.peaks
        memory = run.target.history_budget // 2
        too_large = peaks.too_large()
        trials = BlendTrials(sites, survey.tuning, survey.goal, too_large, run.timeline, memory)
        search = self.search = SiteSearch(trials)
        try:
            search.run(overflows(sites, peaks), [*index_sums(sites, peaks), *draft.refused()])
        except KeyboardInterrupt:
            search.settle_for_best()
            raise
        else:
            self._satisfy_runtime(search)
        finally:
            self.trials += trials.count
            found = self._keep(search)
        if found.size > self.limits.size:
            spare = (self.limits.size - found.size) * survey.original_bytes
            search.settle_for_best(Blend(sites, search.choice).weight_bytes + spare)
            draft.measure(self._keep(search).design)

    def _keep(self, search: SiteSearch) -> Candidate:
        found = self.draft.candidate(search.choice)
        found.groups = search.groups
        found.estimate = search.trials.tried.get(search.choice, self.survey.before)
        self._choices.append(found)
        return found

    def _satisfy_runtime(self, search: SiteSearch) -> None:
        """onnxruntime rounds at other places than the file says, and may need more restored."""
        survey, first = self.survey, search.choice

        def error_of(choice: Choice) -> float:
            there = self.draft.measure(choice, is_likely_final=choice == first).there
            return max(there[sample].error for sample in survey.tuning) if there else math.inf

        def is_good(choice: Choice) -> bool:
            return error_of(choice) <= survey.goal.error

        if not is_good(first) and search.has_reached and self.draft.uses_runtime:
            if is_good(everything := frozenset(survey.sites.all)):
                search.satisfy(is_good)
                error_of(search.choice)
            elif self.draft.candidate(everything).there:
                self.runtime_floor = error_of(everything)

    def _find_trade(self, best: Candidate) -> None:
        """One that a run with its error as the goal finds again. It is checked like the best."""
        errors = {
            one: one.error(self.survey.samples)
            for one in (self.as_converted, *self._climb.rungs)
            if one.there and one.is_worthwhile and self.limits.allow(one)
        }
        if not best.is_worthwhile and min(errors.values(), default=_USELESS) < _USELESS:
            with suppress(KeyboardInterrupt):
                self.draft.check(trade := min(errors, key=errors.__getitem__))
                self.trade = None if trade.problems else trade
