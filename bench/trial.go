package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// A Trial is one run of one side of a row.
type Trial struct {
	Ctx      context.Context
	Side     Side
	Servers  testrig.Cluster // Running; nil if the side has no Peer.
	Duration time.Duration   // How long to work.
	Warmup   bool            // The figures of this run are thrown away.
	Full     bool            // Use the full sizes that the targets state, not short ones.

	*sideState
	profilePath string
	started     func() // If set, Measure calls it as the work begins.
	values      map[string]float64
	cleanups    cleanups
}

// sideState is what a side keeps through the runs of one row.
type sideState struct {
	dir         string
	kept        any
	note        string
	rowCleanups cleanups
}

type cleanups []func() error

func (c cleanups) run() error {
	var errs []error
	for _, f := range slices.Backward(c) {
		errs = append(errs, f())
	}
	return errors.Join(errs...)
}

// Cleanup runs f after this run or, inside once, after the row.
func (t *Trial) Cleanup(f func() error) { t.cleanups = append(t.cleanups, f) }

// once calls setup on a side's first run, and returns the same value on the
// later ones. Topics, clients and directories made by setup last for the row.
func once[T any](t *Trial, setup func() (T, error)) (T, error) {
	if v, ok := t.kept.(T); ok {
		return v, nil
	}
	before := len(t.cleanups)
	v, err := setup()
	t.rowCleanups = append(t.rowCleanups, t.cleanups[before:]...)
	t.cleanups = t.cleanups[:before]
	if err == nil {
		t.kept = v
	}
	return v, err
}

// TempDir returns a new directory on the servers' disk.
func (t *Trial) TempDir() (string, error) {
	dir, err := os.MkdirTemp(t.dir, "run")
	if err == nil {
		t.Cleanup(func() error { return os.RemoveAll(dir) })
	}
	return dir, err
}

// Size picks between a target's stated size and the one for a short run. Say
// which was used with Note.
func (t *Trial) Size(full, short int) int {
	if t.Full {
		return full
	}
	return short
}

// Note adds a few words, such as a size, to the row's description.
func (t *Trial) Note(format string, args ...any) { t.note = fmt.Sprintf(format, args...) }

// Report records one figure of this run.
func (t *Trial) Report(m Metric, value float64) { t.values[m.Name] = value }

// Measure times work, which returns how many operations it completed, and
// reports Stolen, Rate, CPU and Memory: those of the servers, or this process's CPU if
// the side has none. work should stop soon after until.
func (t *Trial) Measure(work func(until time.Time) (int64, error)) error {
	settle(t.Servers)
	return t.measureNow(work)
}

// measureNow is Measure for work that is already under way.
func (t *Trial) measureNow(work func(until time.Time) (int64, error)) error {
	usage := t.Servers.Usage
	if t.Servers == nil {
		usage = func() testrig.Usage { return testrig.UsageOf(os.Getpid()) }
	}
	stopProfile, err := t.startProfile()
	if err != nil {
		return err
	}
	if t.started != nil {
		t.started()
	}
	peak := watchMemory(usage)
	stolen := watchStolen()
	cpuBefore, began := usage().CPU, time.Now()
	ops, err := work(began.Add(t.Duration))
	elapsed, cpu, peakBytes := time.Since(began), usage().CPU-cpuBefore, peak()
	t.Report(Stolen, stolen())
	if err := errors.Join(err, stopProfile()); err != nil {
		return err
	}
	if ops <= 0 {
		return errors.New("no operation completed")
	}
	t.Report(Rate, float64(ops)/elapsed.Seconds())
	t.Report(CPU, cpu.Seconds()*1e6/float64(ops))
	if t.Servers != nil {
		t.Report(Memory, float64(peakBytes)/1e6)
	}
	return nil
}

// Repeat measures n workers that each call step until the time is up. step
// returns how many operations it completed.
func (t *Trial) Repeat(n int, step func(worker int) (int64, error)) error {
	return t.Measure(func(until time.Time) (int64, error) {
		return inParallel(n, func(worker int) (total int64, err error) {
			for err == nil && time.Now().Before(until) {
				var ops int64
				ops, err = step(worker)
				total += ops
			}
			return total, err
		})
	})
}

// inParallel runs n workers and sums what they return.
func inParallel(n int, work func(worker int) (int64, error)) (int64, error) {
	var total atomic.Int64
	var g errgroup.Group
	for worker := range n {
		g.Go(func() error {
			ops, err := work(worker)
			total.Add(ops)
			return err
		})
	}
	err := g.Wait()
	return total.Load(), err
}

// watchMemory samples until the function that it returns is called for the peak.
func watchMemory(usage func() testrig.Usage) func() int64 {
	var peak int64
	var wg sync.WaitGroup
	stop := make(chan struct{})
	wg.Go(func() {
		for {
			peak = max(peak, usage().AnonBytes)
			select {
			case <-stop:
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	})
	return func() int64 {
		close(stop)
		wg.Wait()
		return max(peak, usage().AnonBytes)
	}
}

// watchStolen returns a function that gives the percentage of the cores' time since now
// for which a hypervisor did not run them.
func watchStolen() func() float64 {
	read := func() (stolen, all float64) {
		text, _ := os.ReadFile("/proc/stat") // Without it nothing shows as stolen.
		line, _, _ := strings.Cut(string(text), "\n")
		const stealField = 8
		for i, field := range strings.Fields(line) {
			if ticks, err := strconv.ParseFloat(field, 64); err == nil && i <= stealField {
				stolen, all = ticks, all+ticks
			}
		}
		return stolen, all
	}
	stolenBefore, allBefore := read()
	return func() float64 {
		stolen, all := read()
		return 100 * (stolen - stolenBefore) / max(all-allBefore, 1)
	}
}

func millis(d time.Duration) float64 { return d.Seconds() * 1e3 }
