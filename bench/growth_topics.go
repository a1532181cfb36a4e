package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

// The CPU that the servers spend on each part of a run of manyTopics.
var (
	createCPU = Metric{"CPU to create", "ms"}
	restCPU   = Metric{"CPU to idle", "ms"}
	deleteCPU = Metric{"CPU to delete", "ms"}
)

// batchTime is how long one request for 100 more topics takes.
var batchTime = Metric{"100 more in one request", "ms"}

func topicGrowthRows() []Row {
	row := func(name, where string, order, nodes int) Row {
		side := func(name string, topics int) Side {
			return Side{Name: name, Peer: oncelogPeer(nodes), Run: func(t *Trial) error { return manyTopics(t, topics) }}
		}
		return Row{
			Name: name, Work: "3,000 topics instead of 300, one at a time, on " + where, Order: order, Cold: true, Rounds: 1,
			Sides:   []Side{side("oncelog", 3000), side("a tenth", 300)},
			Targets: []Target{atMost(createCPU, 15, "a tenth"), atMost(restCPU, 15, "a tenth"), atMost(deleteCPU, 15, "a tenth"), atMost(batchTime, 1000, "")},
		}
	}
	return []Row{row("grow-topics", "one node", 803, 1), row("grow-topics-cluster", "three nodes", 804, 3)}
}

// manyTopics creates topics, leaves them idle, adds 100 in one request, and deletes them all.
func manyTopics(t *Trial, count int) error {
	cl, err := t.Client()
	if err != nil {
		return err
	}
	admin, replicas := kadm.NewClient(cl), int16(len(t.Servers))
	admin.SetTimeoutMillis(int32(adminTimeout.Milliseconds()))
	names := make([]string, count+100)
	for i := range names {
		names[i] = uniqueName()
	}
	singly, together := names[:count], names[count:]
	create := func(names []string) error {
		created, err := admin.CreateTopics(t.Ctx, 1, replicas, nil, names...)
		return errors.Join(err, created.Error())
	}
	remove := func(names []string) error {
		deleted, err := admin.DeleteTopics(t.Ctx, names...)
		return errors.Join(err, deleted.Error())
	}
	measure := func(m Metric, request func([]string) error) error {
		before := t.Servers.Usage().CPU
		for name := range slices.Chunk(singly, 1) {
			if err := request(name); err != nil {
				return fmt.Errorf("%s: %w", m.Name, err)
			}
		}
		t.Report(m, millis(t.Servers.Usage().CPU-before))
		return nil
	}

	if err := measure(createCPU, create); err != nil {
		return err
	}
	time.Sleep(2 * time.Second) // The last groups fall asleep.
	before := t.Servers.Usage().CPU
	time.Sleep(5 * time.Second)
	t.Report(restCPU, millis(t.Servers.Usage().CPU-before))

	began := time.Now()
	if err := create(together); err != nil {
		return err
	}
	t.Report(batchTime, millis(time.Since(began)))
	if err := remove(together); err != nil {
		return err
	}
	return measure(deleteCPU, remove)
}
