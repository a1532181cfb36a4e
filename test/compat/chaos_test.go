package compat

import (
	"math/rand/v2"
	"os"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// TestChaos strikes a cluster with one fault after another for COMPAT_CHAOS,
// while real clients use it. COMPAT_SEED repeats the choice of faults.
func TestChaos(t *testing.T) {
	length := durationFromEnv("COMPAT_CHAOS", 0)
	if length == 0 {
		t.Skip("run by make chaos")
	}
	seed, err := strconv.ParseUint(os.Getenv("COMPAT_SEED"), 10, 64)
	if err != nil {
		seed = uint64(rand.Uint32())
	}
	t.Logf("COMPAT_SEED=%d", seed)
	random := rand.New(rand.NewPCG(seed, 0))

	var wires network
	b := private(t, brokerKinds[0], wires.intercept(t))
	tr := b.startTraffic(20*time.Millisecond, b.idempotentWrites(), b.clientWrites("java"), b.clientWrites("confluent-kafka"),
		b.repeatedWrites(), b.transactions(), b.idCommits())
	tr.awaitProgress()

	type fault struct {
		name     string
		strike   func(victim int)
		majority bool // A majority stays connected, so service must go on meanwhile.
	}
	others := func(victim int) (int, int) { return (victim + 1) % 3, (victim + 2) % 3 }
	faults := []fault{
		{"SIGKILL of every node", func(int) { b.nodes.Kill() }, false},
		{"SIGKILL", func(v int) { b.nodes[v].Kill() }, len(b.nodes) > 1},
		// Clients wait out their request timeouts on a paused node.
		{"SIGSTOP", func(v int) { b.nodes[v].Signal(syscall.SIGSTOP) }, false},
	}
	if len(b.nodes) > 1 {
		faults = append(faults,
			fault{"isolation", wires.isolate, true},
			fault{"deafness", func(v int) { x, y := others(v); wires.cut(link{x, v}, link{y, v}) }, false},
			fault{"muteness", func(v int) { x, y := others(v); wires.cut(link{v, x}, link{v, y}) }, false},
			fault{"one link cut", func(v int) { x, _ := others(v); wires.cut(link{v, x}, link{x, v}) }, false},
		)
	}

	for began := time.Now(); time.Since(began) < length; {
		f, victim := faults[random.IntN(len(faults))], random.IntN(len(b.nodes))
		hold := time.Duration(200+random.IntN(5000)) * time.Millisecond
		t.Logf("%4.0fs: %s, node %d, for %v", time.Since(began).Seconds(), f.name, victim+1, hold)
		for _, n := range b.nodes {
			if !n.Running() {
				t.Fatalf("the node at %s has ended by itself", n.Addr)
			}
		}
		f.strike(victim)
		time.Sleep(hold)
		if f.majority && random.IntN(3) == 0 {
			tr.awaitProgress()
		}

		wires.heal()
		for _, n := range b.nodes {
			if n.Signal(syscall.SIGCONT); !n.Running() {
				must(t, n.Launch())
			}
		}
		if random.IntN(3) > 0 { // Otherwise the next fault strikes during recovery.
			tr.awaitProgress()
		}
	}
	tr.stopAndVerify()
}
