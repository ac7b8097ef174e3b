import { HEAT, type Legend as LegendData, STRONGEST } from "./colouring";

interface Props {
  legend: LegendData;
  note: string;
  only: string | null;
  onOnly(category: string | null): void;
}

export function Legend({ legend, note, only, onOnly }: Props) {
  const ramp = `linear-gradient(to right, var(--obs-bg), color-mix(in srgb, ${HEAT} ${STRONGEST}%, var(--obs-bg)))`;
  return (
    <div class="obs-graph-legend" role="group" aria-label="Legend">
      {"categories" in legend ? (
        legend.categories.map(({ name, colour, count }) => (
          <button
            key={name}
            type="button"
            title={`Colour only ${name}`}
            aria-pressed={name === only}
            onClick={() => onOnly(name === only ? null : name)}
          >
            <i style={{ background: colour }} />
            {name} <span class="obs-muted">{count}</span>
          </button>
        ))
      ) : (
        <>
          <span>
            {legend.from} <i class="obs-graph-ramp" style={{ background: ramp }} /> {legend.to}
          </span>
          <span class="obs-muted">{legend.about}</span>
        </>
      )}
      {note && <span class="obs-muted">· {note}</span>}
    </div>
  );
}
