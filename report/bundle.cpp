#include "report/bundle.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <memory>

#include "base/text.hpp"
#include "report/hardware.hpp"
#include "report/layout.hpp"
#include "report/suspects.hpp"

namespace ncclprobe::report {
namespace {

constexpr const char* kTopFolder = "ncclprobe-report/";
/// This keeps report.json within the size that analyze opens.
constexpr size_t kMostJsonBytes = 128 << 20;

/// How much a bundle may hold of each thing that grows with the cluster.
struct Allowance {
  size_t detailed_hosts = 1024;  ///< These hosts keep their inventory and links.
  size_t listed_hosts = 16384;   ///< These hosts keep their ranks.
  size_t trials = 65536;
  size_t log_bytes = 32 << 20;

  void tighten() {
    for (size_t* amount : {&detailed_hosts, &listed_hosts, &trials, &log_bytes}) *amount /= 2;
  }
};

la_ssize_t append(archive* /*unused*/, void* target, const void* bytes, size_t count) {
  static_cast<std::string*>(target)->append(static_cast<const char*>(bytes), count);
  return static_cast<la_ssize_t>(count);
}

/// Makes a .tar.gz whose entries name no owner.
std::string pack(const Files& files) {
  std::string bytes;
  const std::unique_ptr<archive, int (*)(archive*)> out(archive_write_new(), archive_write_free);
  const auto check = [&](la_ssize_t result) {
    if (result >= 0) return;
    const char* why = archive_error_string(out.get());
    throw Error(ErrorKind::System, fmt::format("cannot pack the bundle: {}", why != nullptr ? why : "no reason given"));
  };
  check(archive_write_set_format_pax_restricted(out.get()));
  check(archive_write_add_filter_gzip(out.get()));
  check(archive_write_set_bytes_in_last_block(out.get(), 1));
  check(archive_write_open(out.get(), &bytes, nullptr, append, nullptr));
  for (const auto& [path, content] : files) {
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(), archive_entry_free);
    archive_entry_set_pathname(entry.get(), (kTopFolder + path).c_str());
    archive_entry_set_mode(entry.get(), AE_IFREG | (path == kReproduceFile ? 0755 : 0644));
    archive_entry_set_size(entry.get(), std::ssize(content));
    archive_entry_set_mtime(entry.get(), std::time(nullptr), 0);
    check(archive_write_header(out.get(), entry.get()));
    check(archive_write_data(out.get(), content.data(), content.size()));
  }
  check(archive_write_close(out.get()));
  return bytes;
}

void thinHosts(Report& report, const std::vector<std::string>& byInterest, const Allowance& allowance) {
  Evidence& evidence = report.evidence;
  const auto keep = [&](size_t count, std::string_view what) {
    const auto hosts = firstOf(byInterest, count);
    report.omitted.push_back(fmt::format("{} of {} of the {} hosts, those that no finding names first", what,
                                         byInterest.size() - count, byInterest.size()));
    return std::set<std::string>(hosts.begin(), hosts.end());
  };
  if (byInterest.size() > allowance.detailed_hosts) {
    const auto kept = keep(allowance.detailed_hosts, "the inventory and links");
    std::erase_if(evidence.hosts, [&](const HostFacts& host) { return !kept.contains(host.name); });
    std::erase_if(evidence.network.interfaces, [&](const auto& entry) { return !kept.contains(entry.first); });
    std::erase_if(evidence.links, [&](const LinkResult& link) {
      const RankFacts* rank = findRank(evidence.ranks, link.link[0]);
      return rank == nullptr || !kept.contains(rank->host);
    });
  }
  if (byInterest.size() > allowance.listed_hosts) {
    const auto kept = keep(allowance.listed_hosts, "the ranks");
    std::erase_if(evidence.ranks, [&](const RankFacts& rank) { return !kept.contains(rank.host); });
  }
}

void thinTrials(Report& report, size_t most) {
  std::vector<Trial>& trials = report.evidence.trials;
  if (trials.size() <= most) return;
  report.omitted.push_back(fmt::format("the last {} of {} trials", trials.size() - most, trials.size()));
  trials.resize(most);
}

/// Short files stay whole, and long ones share what is left equally. Returns how many were cut.
size_t trimToShares(Files& files, size_t bytes) {
  std::vector<std::string*> texts;
  for (auto& [path, text] : files) texts.push_back(&text);
  std::ranges::sort(texts, {}, [](const std::string* text) { return text->size(); });
  size_t cut = 0;
  for (size_t i = 0; i < texts.size(); ++i) {
    const size_t share = bytes / (texts.size() - i);
    bytes -= std::min(share, texts[i]->size());
    if (texts[i]->size() <= share) continue;
    *texts[i] = trimmedLog(*texts[i], share);
    ++cut;
  }
  return cut;
}

Files contents(Report report, const Files& documents, const Allowance& allowance) {
  thinHosts(report, Suspects(report).hostsByInterest(), allowance);
  thinTrials(report, allowance.trials);
  Files files = evidenceViews(report);
  files.merge(hardwareViews(report));
  for (const Attachment& log : report.evidence.attachments)
    files.emplace("evidence/" + log.path, attachmentText(log, report.simulated));
  if (const size_t cut = trimToShares(files, allowance.log_bytes); cut > 0)
    report.omitted.push_back(fmt::format("the middle of {} in evidence/", counted(cut, "file")));
  if (!report.omitted.empty()) {
    files["OMITTED.txt"] = "Left out to keep this bundle small; the run's own folder has it all:\n- " +
                           printableLines(join(report.omitted, "\n- ")) + "\n";
  }
  files.insert(documents.begin(), documents.end());
  report.files.clear();
  for (const auto& [path, text] : files) report.files.push_back(path);
  files[kReportFile] = jsonText(report);
  return files;
}

}  // namespace

std::string makeBundle(const Report& report, const Files& documents, size_t mostBytes) {
  for (Allowance allowance; allowance.trials > 0; allowance.tighten()) {
    const Files files = contents(report, documents, allowance);
    if (files.at(kReportFile).size() > kMostJsonBytes) continue;
    if (std::string bytes = pack(files); bytes.size() <= mostBytes) return bytes;
  }
  throw Error(ErrorKind::System, "the verdict alone does not fit a bundle of " + formatSize(mostBytes));
}

}  // namespace ncclprobe::report
