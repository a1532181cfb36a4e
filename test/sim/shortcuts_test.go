package sim

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// shortcuts are ways to get claims and queues wrong. Each replaces some text of a machine, and names the harm that must follow.
var shortcuts = []struct{ name, file, text, replacement, harm string }{
	{
		name: "a claim times out by itself", file: "claim/leader.go", harm: "has an ID twice",
		text: "_ = t.c.Resolve(ctx, l.spec.ID, old)",
		replacement: `for _, ref := range old {
			_, _ = Claim.Call(ctx, t.c.opts.Router, l.spec.ID, &Request{Verdicts: []Verdict{{Ref: ref, Fate: Void}}})
		}`,
	},
	{
		name: "asking does not fence", file: "claim/leader.go", harm: "has an ID twice",
		text: "a.giveWay(q.By)", replacement: "",
	},
	{
		name: "an outcome is forgotten before every home has confirmed it", file: "claim/leader.go", harm: "has an ID twice",
		text: "l.unconfirmed[o.Number] = l, len(o.Tickets)", replacement: "l.unconfirmed[o.Number] = l, 1",
	},
	{
		name: "a record is dropped because another attempt holds its ID", file: "claim/home.go", harm: "has no record of an acknowledged ID",
		text: "case h.Txn == w.Txn && w.Txn != Txn{}:", replacement: "case true:",
	},
	{
		name: "a lease ends early", file: "queue/leases.go", harm: "two leases overlap within a term",
		text: "s, now+int64(l.Length))", replacement: "s, now+int64(l.Length)/4)",
	},
	{
		name: "keys are not kept in order", file: "queue/order.go", harm: "a key's order was broken",
		text: "q.Policy.ByKey && s.key > noKey", replacement: "false",
	},
	{
		name: "an aborted transaction accepts its jobs", file: "queue/settle.go", harm: "did not happen together",
		text: "case commit:", replacement: "case true:",
	},
	{
		name: "retention does not wait for a dead record", file: "queue/state.go", harm: "neither accepted nor dead",
		text: "q.first(unsettled | uncopied)", replacement: "q.first(unsettled)",
	},
}

// storyOf names the test that must catch a shortcut in a machine.
var storyOf = map[string]string{"claim": "TestOnceAcrossATopic", "queue": "TestQueues"}

// TestEachShortcutIsCaught shows that the simulation finds what it looks for. Unless it is asked
// to build and run each shortcut, it checks only that they still fit the code.
func TestEachShortcutIsCaught(t *testing.T) {
	for _, s := range shortcuts {
		t.Run(s.name, func(t *testing.T) {
			check := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			original, err := filepath.Abs(filepath.Join("../../internal/machine", s.file))
			check(err)
			source, err := os.ReadFile(original)
			check(err)
			if count := strings.Count(string(source), s.text); count != 1 {
				t.Fatalf("%s has %q %d times, want once", s.file, s.text, count)
			}
			if os.Getenv("ONCELOG_SIM_SHORTCUTS") == "" {
				return
			}

			dir, story := t.TempDir(), storyOf[path.Dir(s.file)]
			changed, overlay := filepath.Join(dir, path.Base(s.file)), filepath.Join(dir, "overlay.json")
			check(os.WriteFile(changed, []byte(strings.Replace(string(source), s.text, s.replacement, 1)), 0o600))
			table, err := json.Marshal(map[string]any{"Replace": map[string]string{original: changed}})
			check(err)
			check(os.WriteFile(overlay, table, 0o600))
			cmd := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-failfast", "-timeout", "0", "-run", story, ".")
			cmd.Env = append(os.Environ(), "ONCELOG_SIM_SEEDS="+cmp.Or(os.Getenv("ONCELOG_SIM_SEEDS"), "1000"))
			out, err := cmd.CombinedOutput()
			found := regexp.MustCompile(`(?s)FAIL: ` + story + `/(\d+).*?([^\n]*` + s.harm + `[^\n]*)`).FindSubmatch(out)
			if found == nil {
				t.Fatalf("no seed says %q; the run ended with %v:\n%s", s.harm, err, out)
			}
			t.Logf("seed %s: %s", found[1], strings.TrimSpace(string(found[2])))
		})
	}
}
