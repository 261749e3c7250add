// The text and the page of `diagnose`.
#pragma once

#include "diagnosis/diagnosis.h"
#include "harness/reports/page.h"

namespace lockstep::harness {

std::string text_of(const diagnosis::Diagnosis& diagnosis);
std::string page_of(const diagnosis::Diagnosis& diagnosis, const std::string& command);

}  // namespace lockstep::harness
