#include "diagnosis/resolver.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <span>

#include "diagnosis/failure.hpp"
#include "diagnosis/outcome.hpp"
#include "diagnosis/workaround_limits.hpp"

namespace ncclprobe::diagnosis {
namespace {

/// A candidate whose cause is settled, and where it came from.
struct Offer : Candidate {
  CauseId about;
  const Detector* detector = nullptr;
  size_t number = 0;  ///< Its place among the candidates of that detector.
};
using Offers = std::vector<Offer>;

Offers collect(const Evidence& evidence, const Detectors& detectors) {
  Offers offers;
  for (const Detector& detector : detectors) {
    Candidates found;
    try {
      found = detector.detect(evidence);
    } catch (const std::exception& error) {
      found = {note(fmt::format("ncclprobe failed to check for {}: {}", detector.cause->id, error.what()))};
      found.front().id = "diagnosis-incomplete"_cause;
      found.front().evidence = {found.front().title};
    }
    for (size_t i = 0; i < found.size(); ++i)
      offers.push_back({found[i], found[i].id.value_or(detector.cause), &detector, i});
  }
  return offers;
}

bool yieldsTo(const Offer& offer, const Offer& other) {
  const bool error = other.severity == Severity::Error;
  switch (offer.yields) {
    case Yields::Never:
      return false;
    case Yields::ToProvenCause:
      return error && other.confidence == Confidence::Proven && !other.about->symptom && other.about != offer.about;
    case Yields::ToObservedFault:
    case Yields::ToAnyFault:
      return error && other.confidence != Confidence::Suspect;
    case Yields::ToAnyError:
      return error;
    case Yields::ToAnyWarning:
      return other.severity != Severity::Info;
  }
  return false;
}

bool isRuledOutBy(const Offer& offer, const Offer& other) {
  return other.detector != offer.detector && other.severity != Severity::Info &&
         std::ranges::count(offer.ruled_out_by, other.about) > 0;
}

/// A cause that is proven unless another is can itself rule out those that are less than proven.
auto tierOf(const Offer& offer) {
  return std::pair(offer.yields, offer.yields == Yields::ToProvenCause && offer.confidence != Confidence::Proven);
}

/// Goes through the tiers from the firmest down. A tier is judged as a whole, so its order cannot matter.
Offers ruleOut(Offers offers) {
  std::map<std::pair<Yields, bool>, Offers> tiers;
  for (Offer& offer : offers) tiers[tierOf(offer)].push_back(std::move(offer));
  Offers standing;
  for (auto& [key, tier] : tiers) {
    Offers rivals = standing;
    for (Offer& offer : tier) {
      if (std::ranges::any_of(standing, [&](const Offer& other) { return yieldsTo(offer, other); })) {
        if (!offer.otherwise) continue;
        offer.severity = offer.otherwise.value_or(Severity::Info);
        offer.confidence = Confidence::Proven;
        offer.explains.reset();
        offer.basis = Basis::Tests;
      }
      rivals.push_back(std::move(offer));
    }
    for (const Offer& offer : std::span(rivals).subspan(standing.size())) {
      if (std::ranges::none_of(rivals, [&](const Offer& other) { return isRuledOutBy(offer, other); }))
        standing.push_back(offer);
    }
  }
  return standing;
}

/// The last members decide nothing of substance. They make the order total.
auto importance(const Offer& offer) {
  return std::tie(offer.severity, offer.untested, offer.confidence, offer.basis, offer.earlier_faults, offer.odds,
                  offer.place, offer.about, offer.number, offer.title, offer.evidence);
}

std::vector<std::string> hostsNamed(const Offer& offer, const Evidence& evidence) {
  return offer.hosts.empty() ? evidence.hostsOf(offer.ranks) : offer.hosts;
}

/// Where several detectors found one cause, the most important candidate stays, and gains the others' evidence. One
/// that names further hosts stays too, with its own confidence.
Offers merged(Offers offers, const Evidence& evidence) {
  const auto covers = [&](const Offer& offer, const Offer& other) {
    const std::vector<std::string> hosts = hostsNamed(offer, evidence);
    const std::set<std::string> known(hosts.begin(), hosts.end());
    return std::ranges::all_of(hostsNamed(other, evidence),
                               [&](const std::string& host) { return known.contains(host); });
  };
  std::ranges::sort(offers, {}, importance);
  Offers kept;
  for (Offer& offer : offers) {
    const auto twin = std::ranges::find_if(kept, [&](const Offer& other) {
      return other.about == offer.about && (other.detector == offer.detector || covers(other, offer));
    });
    if (twin == kept.end() || twin->detector == offer.detector) {
      kept.push_back(std::move(offer));
      continue;
    }
    for (std::string& line : offer.evidence) {
      if (std::ranges::count(twin->evidence, line) == 0) twin->evidence.push_back(std::move(line));
    }
    if (!twin->explains) twin->explains = offer.explains;
  }
  return kept;
}

/// In Kubernetes, a host's name is that of its pod.
std::vector<std::string> nodesUnder(const std::vector<std::string>& hosts, const Evidence& evidence) {
  const std::set<std::string> named(hosts.begin(), hosts.end());
  std::set<std::string> nodes;
  for (const RankFacts& rank : evidence.ranks) {
    if (named.contains(rank.host)) nodes.insert(lookup(rank.settings, "NCCLPROBE_NODE_NAME").value_or(""));
  }
  nodes.erase("");
  return {nodes.begin(), nodes.end()};
}

Finding findingOf(const Offer& offer, const Evidence& evidence) {
  return {.id = std::string(offer.about->id),
          .severity = offer.severity,
          .confidence = offer.part_unknown ? std::max(Confidence::Likely, offer.confidence) : offer.confidence,
          .scope = offer.scope.value_or(offer.about->scope),
          .title = offer.title,
          .cause = offer.cause,
          .fix = offer.fix.empty() ? std::string(offer.about->fix) : offer.fix,
          .evidence = offer.evidence,
          .ranks = offer.ranks,
          .hosts = hostsNamed(offer, evidence),
          .links = offer.links,
          .nics = offer.nics,
          .nodes = nodesUnder(hostsNamed(offer, evidence), evidence),
          .caveat = offer.caveat,
          .explains = offer.explains ? std::string((*offer.explains)->id) : "",
          .settle = offer.settle,
          .untested = offer.untested};
}

/// Gives each symptom its most probable cause, and that cause's fix unless it is a mere suspect.
void attachCauses(std::vector<Finding>& findings) {
  for (const Finding& cause : findings) {
    const auto symptom = std::ranges::find(findings, cause.explains, &Finding::id);
    if (symptom == findings.end() || symptom->cause) continue;
    symptom->cause = {cause.confidence, cause.title};
    if (cause.confidence != Confidence::Suspect) symptom->fix = cause.fix;
  }
}

bool isFault(const Offer& offer) { return offer.severity == Severity::Error && !offer.untested; }

/// A reader who runs it once more and sees it pass must not take the verdict for a mistake.
void sayHowOften(Finding& leading, const Evidence& evidence) {
  Tally runs = unchangedRuns(evidence);
  for (const Culprit& culprit : evidence.search ? evidence.search->culprits : std::vector<Culprit>{}) {
    if (runs.failures == runs.runs && culprit.usual_busbw == 0) runs = culprit.with;
  }
  if (runs.failures > 0 && runs.failures < runs.runs && leading.severity == Severity::Error)
    leading.title += fmt::format(" (intermittent: {} of {} runs failed)", runs.failures, runs.runs);
}

/// Findings can neither make a failure nor undo one. They can only take away from a pass.
Status statusOf(Status outcome, const Offers& offers, bool ranTests) {
  if (outcome == Status::Failed) return outcome;
  if (std::ranges::any_of(offers, &Offer::untested)) return Status::Untested;
  // Pasted output can show a degraded part without showing any communication.
  if (outcome == Status::Untested && ranTests) return outcome;
  return std::ranges::count(offers, Severity::Warning, &Offer::severity) > 0 ? Status::Degraded : outcome;
}

}  // namespace

Verdict resolve(const Evidence& evidence, const Detectors& detectors) {
  Offers offers = collect(evidence, detectors);
  const Status outcome = std::ranges::any_of(offers, &Offer::is_outcome) ? Status::Failed : statusOfOutcomes(evidence);
  for (Offer& offer : offers) {
    if (outcome != Status::Failed && isFault(offer)) offer.severity = Severity::Warning;
  }
  offers = ruleOut(std::move(offers));
  if (outcome == Status::Failed && std::ranges::none_of(offers, isFault)) {
    const Candidate failure = unexplainedFailure(evidence);
    offers.push_back({failure, failure.id.value_or("nccl-error"_cause)});
  }
  offers = merged(std::move(offers), evidence);

  Verdict verdict{.status = statusOf(outcome, offers, evidence.plan.has_value())};
  if (evidence.search) verdict.workaround = evidence.search->workaround;
  for (const Offer& offer : offers) {
    verdict.findings.push_back(findingOf(offer, evidence));
    if (verdict.workaround && !offer.caveat.empty()) verdict.workaround->caveats.push_back(offer.caveat);
  }
  if (verdict.workaround) addLimits(evidence, *verdict.workaround);
  attachCauses(verdict.findings);
  if (!verdict.findings.empty()) sayHowOften(verdict.findings.front(), evidence);
  return verdict;
}

}  // namespace ncclprobe::diagnosis
