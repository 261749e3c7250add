// What the families share whose programs are, or hold, cases of the harness.
#pragma once

#include "fuzz/families/family.h"

namespace lockstep::fuzz {

// A whole program: ranks, settings, and calls on several streams and communicators, in groups and graphs.
harness::Case draw_case(Draw& draw, const Scope& scope);
harness::Case draw_job(Draw& draw,
                       const Scope& scope);  // The same among processes, which regroup and meet faults.
// `portable` calls use nothing that only this library has.
void draw_calls(Draw& draw, const Scope& scope, harness::Case& drawn, bool portable);
bool runs_jobs(Subject subject);

// The case with the algorithms that it names made known to the testbed.
harness::Case read_case(const JsonField& field, Testbed& testbed);

// Runs a case and judges it by the reference. Nothing if it failed or could not run, which the verdict then
// says. An algorithm that has no room in the case's scratch gets more.
std::optional<harness::Outcome> attempt(harness::Case& test_case, Subject subject, Testbed& testbed,
                                        Verdict& verdict);

void check_case(const JsonField& program, Testbed& testbed, Verdict& verdict);  // On every subject.

// Simpler cases, the boldest first.
std::vector<harness::Case> smaller_cases(const harness::Case& test_case);
std::vector<Json> smaller_case_files(const JsonField& test_case);

// What those need for a case that may be a job.
harness::Case with_some_ranks(const harness::Case& whole, std::span<const int> kept);  // Which ascend.
void renumber_calls(harness::CaseJob& job, std::span<const int> kept);
std::vector<harness::Case> with_fewer_faults(const harness::Case& whole);
std::vector<harness::Case> with_a_simpler_job(const harness::Case& whole);

}  // namespace lockstep::fuzz
