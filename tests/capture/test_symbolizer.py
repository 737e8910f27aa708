from hiptrace.capture.decode.symbolizer import Symbolizer
from hiptrace.trace.catalog import Owner
from tests import rig


def test_a_lookup_that_fails_costs_only_itself():
    symbolizer, answers = Symbolizer(), []
    symbolizer.ask("targets", "a path of the wrong type", then=answers.append)
    symbolizer.ask("site", None, Owner.USER, 1, then=answers.append)
    symbolizer.ask("targets", rig.HIP_6.sample("steps"), then=answers.append)
    symbolizer.apply_answers(30)
    symbolizer.close()
    assert answers == [[], ["gfx90a"]] and not symbolizer.is_behind
