package main

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
)

// These rows compare oncelog with itself at a tenth of the size.

func growthRows() []Row {
	grow := func(name, work string, order int, run func(t *Trial, scale int) error) Row {
		side := func(name string, scale int) Side {
			return Side{Name: name, Peer: oncelogPeer(1), Run: func(t *Trial) error { return run(t, scale) }}
		}
		return Row{
			Name: name, Work: work, Order: order,
			Sides: []Side{side("oncelog", 10), side("a tenth", 1)}, Targets: []Target{atLeast(Rate, 0.8, "a tenth")},
		}
	}
	return []Row{
		grow("grow-data", "16 KiB batches to a topic that holds ten times the data", 800, growData),
		grow("grow-partitions", "1 KiB batches to 1,000 partitions instead of 100", 801, growPartitions),
		grow("grow-groups", "offset commits spread over 10,000 groups instead of 1,000", 802, growGroups),
	}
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

// growGroups gives each worker a connection, and its share of the groups to commit to in turn.
func growGroups(t *Trial, scale int) error {
	const workers = 50
	groupsEach := 1000 * scale / workers
	commits, err := once(t, func() ([]func() error, error) {
		topic, err := t.Topic(1)
		if err != nil {
			return nil, err
		}
		commits := make([]func() error, workers)
		for worker := range commits {
			cl, err := t.Client()
			if err != nil {
				return nil, err
			}
			prefix, turn := uniqueName(), 0
			commits[worker] = func() error {
				turn++
				offsets := kadm.Offsets{}
				offsets.AddOffset(topic, 0, int64(turn), -1)
				return kadm.NewClient(cl).CommitAllOffsets(context.Background(), fmt.Sprint(prefix, "-", turn%groupsEach), offsets)
			}
		}
		_, err = inParallel(workers, func(worker int) (_ int64, err error) {
			for i := 0; err == nil && i < groupsEach; i++ {
				err = commits[worker]()
			}
			return 0, err
		})
		return commits, err
	})
	if err != nil {
		return err
	}
	return t.Repeat(workers, func(worker int) (int64, error) { return 1, commits[worker]() })
}
