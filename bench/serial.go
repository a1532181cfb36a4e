package main

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/google/pprof/profile"
	"golang.org/x/sync/errgroup"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// These rows read CPU profiles, to show what a machine with more cores could not speed up.

var (
	serialShare  = Metric{"serial share of the CPU", "%"}
	peerShare    = Metric{"share of the goroutines that serve one peer each", "%"}
	speedUpBound = Metric{"estimated speed-up on 16 cores against one", "x"}
)

// A function belongs to one of these lists if its name ends in one of theirs. The innermost such
// function of a sample says where it counts.
var (
	// serialRoles are held by one goroutine of a node at a time. Work under the drivers' locks is
	// not listed, since the build tag "serial" labels it.
	serialRoles = []string{").writeBatches", ").finishBatches", ").runTicker", "Checkpointer).loop"}
	// parallelWork can be called from a serial role, while other goroutines do the same.
	parallelWork = []string{"(*task).run", "(*pieces).work"}
	peerRoles    = []string{").readRaft", ").writeRaft"}
)

func serialRows() []Row {
	row := func(name, work string, order, nodes int) Row {
		peer := &Peer{New: func(dir string) (testrig.Cluster, error) {
			binary, err := testrig.Build("serial")
			if err != nil {
				return nil, err
			}
			return testrig.Oncelog(testrig.Options{Dir: dir, Nodes: nodes, Binary: binary})
		}}
		r := Row{
			Name: name, Work: work, Order: order, Sides: []Side{{Name: "oncelog", Peer: peer}}, Run: measureSerialShare,
			Targets: []Target{atMost(serialShare, 15, ""), {Metric: speedUpBound}},
		}
		if nodes > 1 {
			r.Targets = append(r.Targets, Target{Metric: peerShare})
		}
		return r
	}
	return []Row{
		row("serial", "16 KiB batches to 64 partitions", 160, 1),
		row("cluster-serial", "three nodes: 16 KiB batches to 64 partitions", 704, 3),
	}
}

func measureSerialShare(t *Trial) error {
	l := batches16KiB
	l.partitions, l.connections = 64, 64
	if !t.Warmup {
		t.Duration = max(t.Duration, 5*time.Second) // For enough samples.
	}
	topic, err := t.Topic(l.partitions)
	if err != nil {
		return err
	}
	profiles := make([]bytes.Buffer, len(t.Servers))
	var downloads errgroup.Group
	save := t.profilePath
	t.profilePath = "" // A server takes one profile at a time.
	t.started = func() {
		for i, n := range t.Servers {
			downloads.Go(func() error { return download(&profiles[i], profileURL(n, t.Duration)) })
		}
	}
	acked, err := l.measure(t, topic)
	if err := errors.Join(err, downloads.Wait()); err != nil {
		return err
	}
	var spent cpuByKind
	parsed := make([]*profile.Profile, len(profiles))
	for i := range profiles {
		if parsed[i], err = profile.Parse(&profiles[i]); err != nil {
			return err
		}
		spent.add(parsed[i])
	}
	if save != "" {
		if err := saveMerged(save, parsed); err != nil {
			return err
		}
	}
	if spent.locked == 0 || spent.roles == 0 {
		return errors.New("the profile shows no lock or no serial role: have their names changed?")
	}
	serial := (spent.locked + spent.roles) / spent.all
	t.Report(serialShare, 100*serial)
	t.Report(peerShare, 100*spent.peers/spent.all)
	t.Report(speedUpBound, 1/(serial+(1-serial)/16))
	return t.ExpectStored(topic, l.partitions, acked)
}

func saveMerged(path string, profiles []*profile.Profile) error {
	merged, err := profile.Merge(profiles)
	if err != nil {
		return err
	}
	var data bytes.Buffer
	return errors.Join(merged.Write(&data), os.WriteFile(path, data.Bytes(), 0o644))
}

// cpuByKind counts samples.
type cpuByKind struct{ all, locked, roles, peers float64 }

func (c *cpuByKind) add(p *profile.Profile) {
	for _, s := range p.Sample {
		if kind := c.kindOf(s); kind != nil {
			*kind += float64(s.Value[0])
		}
		c.all += float64(s.Value[0])
	}
}

func (c *cpuByKind) kindOf(s *profile.Sample) *float64 {
	if len(s.Label["lock"]) > 0 {
		return &c.locked
	}
	for _, location := range s.Location {
		for _, line := range location.Line {
			ends := func(suffix string) bool { return strings.HasSuffix(line.Function.Name, suffix) }
			switch {
			case slices.ContainsFunc(parallelWork, ends):
				return nil
			case slices.ContainsFunc(serialRoles, ends):
				return &c.roles
			case slices.ContainsFunc(peerRoles, ends):
				return &c.peers
			}
		}
	}
	return nil
}
