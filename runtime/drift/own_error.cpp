#include "runtime/drift/own_error.h"

#include <unordered_map>

#include "runtime/drift/shared_job.h"

namespace pdiff {
namespace {

void copy_as_own(const std::vector<TensorDrift>& measured, std::vector<TensorDrift>& tensors) {
  std::unordered_map<std::string_view, const TensorDrift*> by_name;
  for (const TensorDrift& tensor : measured) by_name.emplace(tensor.name, &tensor);
  for (TensorDrift& tensor : tensors) {
    if (const auto found = by_name.find(tensor.name); found != by_name.end()) tensor.own = found->second->statistics;
  }
}

}  // namespace

void add_own_errors(const Model& reference, const std::vector<Variant>& variants, const Samples& samples,
                    TensorScope scope, std::vector<RunReport>& runs, const Progress& progress) {
  std::vector<Variant> isolated;
  std::vector<RunReport*> reports;
  for (size_t i = 0; i < variants.size(); ++i) {
    if (!variants[i].policy.emulates()) continue;
    isolated.push_back({.model = variants[i].model, .policy = variants[i].policy, .partners = variants[i].partners});
    isolated.back().policy.view = Policy::View::per_layer;
    reports.push_back(&runs[i]);
  }
  std::vector<diagnosis::Symptoms> none;
  const Measurements measured = SharedJob::run(reference, isolated, samples, scope, progress, none);
  for (size_t i = 0; i < reports.size(); ++i) {
    copy_as_own(measured.runs[i].outputs, reports[i]->outputs);
    copy_as_own(measured.runs[i].tensors, reports[i]->tensors);
  }
}

}  // namespace pdiff
