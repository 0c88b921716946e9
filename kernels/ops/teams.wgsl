// The threads of a team, which are its lanes, merge what they have found, as a tree. The kernel has
// `fn merge(a: vec2u, b: vec2u) -> vec2u`.

var<workgroup> findings: array<vec2u, THREADS>;

struct team_place {
    team: u32, // Among all the launch's.
    lane: u32,
    lane_spacing: u32, // In threads.
}

// `lanes` is a power of two. Neighbouring threads are of one team, or else of neighbouring teams.
fn find_team(at: invocation, lanes: u32, lanes_are_neighbours: bool) -> team_place {
    let teams = THREADS / lanes;
    let first = group_index(at) * teams;
    if lanes_are_neighbours {
        return team_place(first + at.thread / lanes, at.thread % lanes, 1);
    }
    return team_place(first + at.thread % teams, at.thread / teams, teams);
}

// Every thread of the group calls it, and gets its team's result.
fn merge_team(at: invocation, place: team_place, lanes: u32, own: vec2u) -> vec2u {
    findings[at.thread] = own;
    workgroupBarrier();
    for (var half = lanes / 2; half > 0; half /= 2) {
        if place.lane < half {
            let other = findings[at.thread + half * place.lane_spacing];
            findings[at.thread] = merge(findings[at.thread], other);
        }
        workgroupBarrier();
    }
    let whole = findings[at.thread - place.lane * place.lane_spacing];
    workgroupBarrier();
    return whole;
}
