package sim

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// nemesis does the damage. Its choices depend only on the seed.
type nemesis struct {
	*world
	random *rand.Rand
	// A seed may wipe one disk, or make disks fail. With both, a shard could lose its majority for good.
	mayWipe, mayFail bool
	failed           map[*node]bool // needs a restart
	only             []string       // the names of the mischiefs to choose from; nil for all
}

type mischief struct {
	name   string
	weight int
	do     func(*nemesis, *node)
}

var mischiefs = []mischief{
	{"crash", 4, func(x *nemesis, n *node) { x.crash(x.loss(), n) }},
	{"power cut at a coming step", 3, func(x *nemesis, n *node) { n.cutStep.Store(x.comingStep(n)) }},
	{"power cut on all nodes", 1, (*nemesis).blackOut},
	{"clean restart", 2, (*nemesis).restart},
	{"one-way partition", 3, func(x *nemesis, n *node) { x.net.Cut(n.host, x.pick().host) }},
	{"isolation", 2, (*nemesis).isolate},
	{"connection resets", 1, func(x *nemesis, n *node) { x.net.Reset(n.host, false) }},
	{"lost, late and repeated messages", 3, func(_ *nemesis, n *node) { n.lossy.Store(true) }},
	{"pause", 2, func(x *nemesis, n *node) {
		x.isolate(n)
		n.paused.Store(true)
		n.stalled.Store(true)
	}},
	{"stalled disk", 2, func(_ *nemesis, n *node) { n.stalled.Store(true) }},
	{"full disk", 2, (*nemesis).fill},
	{"I/O error", 2, func(x *nemesis, n *node) {
		if step := x.comingStep(n); x.mayFail {
			n.failStep.Store(step)
			x.failed[n] = true
		}
	}},
	{"clock step", 2, func(x *nemesis, n *node) { n.skew.Store(x.random.Int64N(int64(time.Minute)) - int64(30*time.Second)) }},
	{"wipe", 2, (*nemesis).wipe},
	{"join", 3, (*nemesis).join},
	{"move", 3, (*nemesis).move},
	{"drain", 1, (*nemesis).drain},
	{"mend", 14, func(x *nemesis, _ *node) { x.mend() }},
}

func (x *nemesis) pick() *node      { return x.nodes[x.random.IntN(x.size)] }
func (x *nemesis) loss() memfs.Loss { return memfs.Loss(x.random.IntN(3)) }

func (x *nemesis) comingStep(n *node) int64 { return int64(n.fs.Steps() + 1 + x.random.IntN(200)) }

func (x *nemesis) rampage(acts int) {
	var deck []mischief
	for _, m := range mischiefs {
		if x.only == nil || slices.Contains(x.only, m.name) {
			deck = append(deck, slices.Repeat([]mischief{m}, m.weight)...)
		}
	}
	for range acts {
		m, n := deck[x.random.IntN(len(deck))], x.pick()
		x.note("%s (node %d)", m.name, n.id)
		m.do(x, n)
		time.Sleep(time.Duration(x.random.Int64N(int64(2 * time.Second))))
	}
	x.note("the end of the faults")
	x.mend()
	for _, n := range x.nodes[:x.size] {
		if n.cutStep.Store(0); x.failed[n] || n.fs.Halted() {
			x.crash(memfs.KeepUnsynced, n)
			x.mustStart(n)
		}
	}
	x.eventually(func() error { return x.undrain() })
}

func (x *nemesis) mend() {
	x.net.Heal()
	for _, n := range x.nodes[:x.size] {
		n.stalled.Store(false)
		n.paused.Store(false)
		n.lossy.Store(false)
		n.fs.SetLimit(1 << 40)
		if loss := x.loss(); n.fs.Halted() {
			x.crash(loss, n)
		}
		x.mustStart(n)
	}
}

func (x *nemesis) blackOut(*node) {
	x.crash(memfs.Loss(x.random.IntN(2)), x.nodes[:]...)
	x.mend()
}

func (x *nemesis) restart(n *node) {
	if p := n.process.Load(); p != nil {
		n.stalled.Store(false)
		brief, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if !x.alone {
			p.member.Leave(brief)
		}
		x.end(n)
	}
	if n.fs.Halted() {
		n.fs = n.fs.Image(memfs.TearUnsynced, x.seed)
	}
	x.mustStart(n)
}

func (x *nemesis) isolate(n *node) {
	for _, other := range x.nodes {
		x.net.Cut(n.host, other.host)
		x.net.Cut(other.host, n.host)
	}
}

func (x *nemesis) fill(n *node) {
	if room := x.random.Int64N(16 << 10); x.mayFail {
		space, _ := n.fs.Space(dataDir)
		n.fs.SetLimit(space.TotalBytes - space.FreeBytes + room)
		x.failed[n] = true
	}
}

func (x *nemesis) wipe(n *node) {
	if x.mayWipe && n.id <= founders {
		x.mayWipe = false
		x.crash(memfs.KeepUnsynced, n)
		n.fs = memfs.New()
		x.mustStart(n)
		x.count("wipes", 1)
	}
}

func (x *nemesis) join(*node) {
	if x.size == nodesMax {
		return
	}
	x.mend()
	if err := x.start(x.nodes[x.size]); err != nil {
		x.note("%v", err)
		x.size--
	}
}

// administer runs an operator's command on a node. It may well fail.
func (x *nemesis) administer(n *node, command func(context.Context, *process) error) {
	if p := n.process.Load(); p != nil && p.View().Ready() {
		brief, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		if command(brief, p) == nil {
			x.count("placement changes", 1)
		}
	}
}

func (x *nemesis) move(n *node) {
	which, order := x.random.IntN(1<<20), x.random.Perm(x.size)
	x.administer(n, func(ctx context.Context, p *process) error {
		var to []shard.NodeID
		for _, i := range order[:founders] {
			to = append(to, x.nodes[i].id)
		}
		shards := p.View().SortedShards()
		return p.Move(ctx, meta.Move{Shard: shards[len(shards)-1-which%min(len(shards), 9)].Spec.ID, To: to})
	})
}

func (x *nemesis) drain(n *node) {
	if via := x.pick(); x.size > founders {
		x.administer(via, func(ctx context.Context, p *process) error {
			// Draining below three nodes would shrink the groups, which a wipe could then destroy.
			voters := 0
			for _, other := range p.View().Nodes {
				if !other.Draining && !other.ReadOnly && other.ID != n.id {
					voters++
				}
			}
			return p.Drain(ctx, n.id, voters < founders, false)
		})
	}
}

func (x *nemesis) undrain() error {
	p := x.running()[0]
	v, err := p.FreshView(ctx)
	if err != nil {
		return err
	}
	for _, n := range v.SortedNodes() {
		if n.Draining && err == nil {
			err = p.Drain(ctx, n.ID, true, false)
		}
	}
	return err
}
