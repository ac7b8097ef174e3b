import { useEffect, useState } from "preact/hooks";
import { copyText } from "./files";
import { Icon, type IconName } from "./Icon";

interface ButtonProps {
  icon: IconName;
  /** The tooltip, and what a screen reader says. */
  label: string;
  /** Words beside the icon. */
  text?: string;
  pressed?: boolean;
  disabled?: boolean;
  onClick(): void;
}

export function IconButton({ icon, label, text, pressed, disabled, onClick }: ButtonProps) {
  return (
    <button
      type="button"
      class="obs-button"
      title={label}
      aria-label={label}
      aria-pressed={pressed}
      disabled={disabled}
      onClick={onClick}
    >
      <Icon name={icon} />
      {text}
    </button>
  );
}

const CONFIRM_MS = 1500;

interface CopyProps {
  label: string;
  icon: IconName;
  /** Words beside the icon. By default, the label. */
  text?: string;
  content(): string;
}

export function CopyButton({ label, icon, text = label, content }: CopyProps) {
  const [outcome, setOutcome] = useState("");
  useEffect(() => {
    if (!outcome) return;
    const timer = setTimeout(() => setOutcome(""), CONFIRM_MS);
    return () => clearTimeout(timer);
  }, [outcome]);
  const copy = async () => setOutcome((await copyText(content())) ? "Copied" : "Could not copy");
  return (
    <IconButton
      icon={outcome === "Copied" ? "check" : icon}
      label={label}
      text={outcome || text}
      onClick={copy}
    />
  );
}

interface SearchProps {
  label: string;
  value: string;
  onInput(value: string): void;
  onKeyDown?(event: KeyboardEvent): void;
}

export function SearchBox({ label, value, onInput, onKeyDown }: SearchProps) {
  return (
    <label class="obs-input obs-search">
      <Icon name="search" />
      <input
        type="search"
        aria-label={label}
        placeholder={label}
        spellcheck={false}
        value={value}
        onInput={(event) => onInput(event.currentTarget.value)}
        onKeyDown={onKeyDown}
      />
    </label>
  );
}

export function Checkbox(props: { label: string; checked: boolean; onChange(checked: boolean): void }) {
  return (
    <label class="obs-check">
      <input
        type="checkbox"
        checked={props.checked}
        onChange={(event) => props.onChange(event.currentTarget.checked)}
      />
      {props.label}
    </label>
  );
}
