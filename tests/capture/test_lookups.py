from hiptrace.capture.lookups import Lookups
from tests import rig


def test_a_lookup_that_fails_costs_only_itself():
    lookups, answers = Lookups(), []
    lookups.ask("targets", "a path of the wrong type", then=answers.append)
    lookups.ask("site", None, 1, then=answers.append)
    lookups.ask("targets", rig.HIP_6.sample("steps"), then=answers.append)
    lookups.apply_answers(30)
    lookups.close()
    assert answers == [["gfx90a"]] and not lookups.is_behind
