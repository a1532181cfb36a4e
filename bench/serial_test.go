package main

import (
	"testing"

	"github.com/google/pprof/profile"
)

func TestASampleCountsForItsInnermostRoleOrItsLock(t *testing.T) {
	sample := func(count int64, labels map[string][]string, stack ...string) *profile.Sample {
		s := &profile.Sample{Value: []int64{count}, Label: labels}
		for _, name := range stack {
			s.Location = append(s.Location, &profile.Location{Line: []profile.Line{{Function: &profile.Function{Name: name}}}})
		}
		return s
	}
	var got cpuByKind
	got.add(&profile.Profile{Sample: []*profile.Sample{
		sample(1, nil, "pwrite", "engine.(*Writer[T]).writeBatches"),
		sample(2, nil, "Apply", "single.(*task).run", "engine.(*Writer[T]).finishBatches"),
		sample(4, map[string][]string{"lock": {"node"}}, "Step", "cluster.(*Driver).readRaft"),
		sample(8, nil, "read", "cluster.(*Driver).readRaft"),
		sample(16, nil, "kafka.(*conn).run"),
	}})
	if want := (cpuByKind{all: 31, roles: 1, locked: 4, peers: 8}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAWarmUpGoesOnWhileTheRateRises(t *testing.T) {
	if !rising([]float64{9, 9, 9}) || !rising([]float64{1, 8, 9, 9, 10}) || rising([]float64{1, 9, 10, 10, 9}) {
		t.Error("a warm-up would stop at the wrong time")
	}
}
