import type { Source } from "../protocol";
import { Pending } from "../shared/Notice";
import { useRequest } from "../shared/useRequest";

export function Explorer({ source }: { source: Source }) {
  const { data, error } = useRequest(source, "outline", {});
  return (
    <div class="observatory">{data ? data.sessions[0]?.name : <Pending source={source} error={error} />}</div>
  );
}
