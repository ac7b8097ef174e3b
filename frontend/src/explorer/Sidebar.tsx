import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";
import { consume } from "../shared/keys";

const KEY_STEP = 24;

interface Props {
  hidden: boolean;
  /** Called at each key, since a column that the keyboard is in must not fold away by itself. */
  onKeys(): void;
  children: ComponentChildren;
}

/** The left-hand column, whose edge can be dragged. */
export function Sidebar({ hidden, onKeys, children }: Props) {
  const [width, setWidth] = useState<number | null>(null);
  const column = useRef<HTMLDivElement>(null);
  const box = () => column.current?.getBoundingClientRect() ?? new DOMRect();
  const onKeyDown = (event: KeyboardEvent) => {
    const step = { ArrowLeft: -KEY_STEP, ArrowRight: KEY_STEP }[event.key];
    if (!step) return;
    consume(event);
    setWidth(box().width + step);
  };
  return (
    <div
      ref={column}
      class="obs-sidebar"
      hidden={hidden}
      onKeyDownCapture={onKeys}
      style={{ width: width === null ? "" : `${width}px` }}
    >
      {children}
      <div
        class="obs-splitter"
        role="separator"
        aria-label="Width of the tree"
        aria-orientation="vertical"
        aria-valuenow={width ?? undefined}
        tabIndex={0}
        onKeyDown={onKeyDown}
        onPointerDown={(event) => {
          event.preventDefault();
          event.currentTarget.setPointerCapture(event.pointerId);
        }}
        onPointerMove={(event) => {
          if (event.currentTarget.hasPointerCapture(event.pointerId)) setWidth(event.clientX - box().left);
        }}
      />
    </div>
  );
}
