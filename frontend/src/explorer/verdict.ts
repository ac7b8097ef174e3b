import type { Finding, Link, Outline, SessionOutline, Status } from "../protocol";

export interface Verdict {
  findings: Finding[];
  unchecked: string[];
  status: Status;
  /** Whether a figure on the scorecard is bad. */
  alarming: boolean;
}

/** With a `lens`, only its findings count. */
export function verdictOf(
  { findings, unchecked, status, scores }: SessionOutline,
  lens: string | null,
): Verdict {
  const alarming = scores.some((score) => score.alarming && (!lens || score.lens === lens));
  const isShown = ({ code }: Finding) => !lens || code.startsWith(`${lens}.`);
  const withCauses = findings.map((finding, at) => {
    const cause = findings.slice(0, at).findLast(({ code }) => code === finding.follows);
    return cause && !isShown(cause) ? { ...finding, cause } : finding;
  });
  return { findings: withCauses.filter(isShown), unchecked, status, alarming };
}

/** Of sessions that are compared, beginning with the one that went most wrong. */
export function verdictOfAll({ sessions, worst_first }: Outline): Verdict {
  const ordered = worst_first.map((key) => sessions[key]);
  const findings = ordered.flatMap(({ key, name, findings }) => {
    const within = (link: Link | null) => link && { ...link, session: key };
    return findings.map((it) => ({
      ...it,
      title: `${name}: ${it.title}`,
      link: within(it.link),
      place: within(it.place),
    }));
  });
  const unchecked = ordered.flatMap(({ name, unchecked }) => unchecked.map((reason) => `${name}: ${reason}`));
  const alarming = ordered.some(({ scores }) => scores.some((score) => score.alarming));
  return { findings, unchecked, status: ordered[0].status, alarming };
}
