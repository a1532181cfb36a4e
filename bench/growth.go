package main

import (
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kadm"
)

// These rows compare oncelog with itself at a tenth of the size.

func init() {
	grow := func(name, work string, order int, run func(t *Trial, scale int) error) {
		side := func(name string, scale int) Side {
			return Side{Name: name, Peer: oncelogPeer(1), Run: func(t *Trial) error { return run(t, scale) }}
		}
		register(Row{
			Name: name, Work: work, Order: order,
			Sides: []Side{side("oncelog", 10), side("a tenth", 1)}, Targets: []Target{atLeast(Rate, 0.8, "a tenth")},
		})
	}
	grow("grow-data", "16 KiB batches to a topic that holds ten times the data", 800, growData)
	grow("grow-partitions", "1 KiB batches to 1,000 partitions instead of 100", 801, growPartitions)
	grow("grow-groups", "offset commits spread over 10,000 groups instead of 1,000", 802, growGroups)
}

func growData(t *Trial, scale int) error {
	bytes := scale * t.Size(500e6, 100e6)
	t.Note("%d GB at first", bytes/1e9)
	topic, err := once(t, func() (string, error) {
		topic, err := t.Topic(batches16KiB.partitions)
		if err == nil {
			_, err = batches16KiB.fill(t, topic, bytes)
		}
		return topic, err
	})
	if err == nil {
		_, err = batches16KiB.measure(t, topic)
	}
	return err
}

func growPartitions(t *Trial, scale int) error {
	l := wideRequests
	l.partitions = 100 * scale
	return l.run(t)
}

func growGroups(t *Trial, scale int) error {
	const workers = 50
	type setup struct {
		topic  string
		groups []string
		admin  *kadm.Client
	}
	commit := func(s setup, i int) error {
		offsets := kadm.Offsets{}
		offsets.AddOffset(s.topic, 0, int64(i), -1)
		return s.admin.CommitAllOffsets(t.Ctx, s.groups[i%len(s.groups)], offsets)
	}
	s, err := once(t, func() (s setup, err error) {
		if s.topic, err = t.Topic(1); err != nil {
			return s, err
		}
		cl, err := t.Client()
		if err != nil {
			return s, err
		}
		s.admin = kadm.NewClient(cl)
		for range 1000 * scale {
			s.groups = append(s.groups, uniqueName())
		}
		_, err = inParallel(workers, func(worker int) (_ int64, err error) {
			for i := worker; err == nil && i < len(s.groups); i += workers {
				err = commit(s, i)
			}
			return 0, err
		})
		return s, err
	})
	if err != nil {
		return err
	}
	var next atomic.Int64
	return t.Repeat(workers, func(int) (int64, error) { return 1, commit(s, int(next.Add(1))) })
}
