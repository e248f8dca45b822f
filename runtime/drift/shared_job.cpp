#include "runtime/drift/shared_job.h"

#include <algorithm>
#include <utility>

#include "runtime/drift/wire.h"

namespace pdiff {
namespace {

thread_local SharedJob* current = nullptr;

template <class Part>
std::string merged(const std::vector<std::string>& parts) {
  Part whole;
  for (const std::string& part : parts) whole.merge(from_wire<Part>(part));
  return to_wire(std::move(whole));
}

}  // namespace

SharedJob::SharedJob(std::optional<Task> task) : outer_(std::exchange(current, task ? this : nullptr)) {
  if (task) task_ = std::move(*task);
}

SharedJob::~SharedJob() { current = outer_; }

std::string SharedJob::merge(const std::vector<std::string>& parts) {
  return holds_ranges(parts.at(0)) ? merged<Ranges>(parts) : merged<Tally>(parts);
}

bool SharedJob::discards_report() { return current != nullptr && current->task_.first < current->task_.end; }

void SharedJob::add_ranges(Ranges& ranges, const Samples& samples, const std::function<void(const Samples&)>& observe) {
  SharedJob* const job = current;
  if (job == nullptr) return observe(samples);
  if (job->passes_ < job->task_.finished.size()) {
    ranges = from_wire<Ranges>(job->task_.finished[job->passes_++]);
    return;
  }
  if (!discards_report()) throw Stopped{samples.count};
  ranges.samples = job->task_.end - job->task_.first;
  observe({.count = ranges.samples, .get = [&](int64_t index) { return samples.get(job->task_.first + index); }});
  throw Stopped{samples.count, {to_wire(ranges)}};
}

Measurements SharedJob::run(const Model& reference, std::vector<Variant> variants, const Samples& samples,
                            TensorScope scope, const Progress& progress, std::vector<diagnosis::Symptoms>& symptoms) {
  SharedJob* const job = current;
  if (job == nullptr) return run_side_by_side(reference, std::move(variants), samples, scope, progress);
  prepare(reference, variants, scope);
  if (job->passes_ < job->task_.finished.size()) {
    const auto tally = from_wire<Tally>(job->task_.finished[job->passes_++]);
    symptoms = tally.symptoms;
    return measurements_of(reference, variants, scope, tally);
  }
  Stopped stopped{samples.count};
  tally_samples(reference, variants, samples, job->task_.first, job->task_.end, scope, progress, [&](Tally tally) {
    for (diagnosis::Symptoms& seen : symptoms) tally.symptoms.push_back(std::exchange(seen, {}));
    stopped.parts.push_back(to_wire(std::move(tally)));
  });
  throw Stopped(std::move(stopped));
}

}  // namespace pdiff
