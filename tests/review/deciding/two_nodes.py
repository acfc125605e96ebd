"""The case that these tests decide on, and what they ask of it."""

CASE, SLIDE = "Müller 7", "A1"
#: Two nodes, side by side. A window is 32 µm, and so are 32 pixels.
NODES = (((0, 0), (4000, 0), (4000, 700), (0, 700)), ((4200, 0), (6400, 0), (6400, 700), (4200, 700)))
AROUND_THE_FIRST_THREE = [(50, 20), (2700, 20), (2700, 400), (50, 400)]


def states(workstation):
    return {each.finding.name: each.state for each in workstation.slide(SLIDE).findings}


def ids(workstation, *names):
    return [each.finding.id for each in workstation.slide(SLIDE).findings if each.finding.name in names]


def open_points(workstation):
    return " ".join(point for _, point in workstation.case(CASE).open_points)


def awaiting(workstation, slide=SLIDE):
    case = workstation.case(CASE)
    return [each.finding.name for each in case.work.findings(case.slide(slide))]
