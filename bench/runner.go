package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

const trialTimeout = 15 * time.Minute

type runner struct {
	options
	workDir string
	running map[*Peer]testrig.Cluster
	warmed  map[*Peer]time.Duration // since it started
}

// runRows runs each row and adds it to res. A side that fails is reported, and
// the others go on.
func runRows(ctx context.Context, o options, rows []Row, res *results) error {
	workDir, err := os.MkdirTemp(o.dir, "oncelog-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(workDir)
	if workDir, err = filepath.Abs(workDir); err != nil {
		return err
	}
	r := runner{options: o, workDir: workDir, running: map[*Peer]testrig.Cluster{}, warmed: map[*Peer]time.Duration{}}
	var errs []error
	for i, row := range rows {
		began := time.Now()
		result, err := r.runRow(ctx, row)
		log.Printf("%s took %.0f s", row.Name, time.Since(began).Seconds())
		if ctx.Err() != nil {
			return errors.Join(ctx.Err(), r.stopPeers(nil))
		}
		res.Rows[row.Name] = result
		errs = append(errs, err, res.save(o.results), r.stopPeers(rows[i+1:]))
	}
	return errors.Join(errs...)
}

func (r *runner) runRow(ctx context.Context, row Row) (rowResult, error) {
	result := rowResult{Machine: describeMachine(), Sides: map[string]samples{}}
	states := make([]sideState, len(row.Sides))
	errs := make([]error, len(row.Sides))
	rounds := r.rounds
	if row.Rounds > 0 {
		rounds = min(rounds, row.Rounds)
	}
	for i, side := range row.Sides {
		if row.Cold || r.warmMax == 0 {
			break
		}
		took, err := r.warmUp(ctx, row, side, &states[i])
		if result.WarmSeconds = max(result.WarmSeconds, int(took.Seconds())); err != nil {
			errs[i] = fmt.Errorf("warm %s on %s: %w", row.Name, side.Name, err)
			log.Print(errs[i])
		}
	}
	for round := 1; round <= rounds; round++ {
		for turn := range row.Sides {
			i := (turn + round) % len(row.Sides) // No side always follows the same one.
			if errs[i] != nil || ctx.Err() != nil {
				continue
			}
			side := row.Sides[i]
			values, err := r.runTrial(ctx, row, side, &states[i], round, r.duration)
			if err != nil {
				errs[i] = fmt.Errorf("%s on %s: %w", row.Name, side.Name, err)
				log.Print(errs[i])
				delete(result.Sides, side.Name)
			} else {
				log.Printf("%s on %s, round %d: %s", row.Name, side.Name, round, formatValues(values))
				result.Sides[side.Name] = result.Sides[side.Name].with(values)
			}
		}
	}
	result.Note = states[0].note
	for _, s := range states {
		errs = append(errs, s.rowCleanups.run())
	}
	return result, errors.Join(errs...)
}

// runTrial runs a side once. Round 0 warms it up.
func (r *runner) runTrial(ctx context.Context, row Row, side Side, state *sideState, round int, duration time.Duration) (map[string]float64, error) {
	servers, err := r.startPeer(side)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	state.dir = r.workDir
	t := &Trial{
		Ctx: ctx, Side: side, Servers: servers, Duration: duration, Warmup: round == 0, Full: r.full,
		sideState: state, values: map[string]float64{},
	}
	if r.profileDir != "" && round == 1 && side.Name == oncelogSide.Name {
		t.profilePath = filepath.Join(r.profileDir, row.Name+".prof")
	}
	run := row.Run
	if side.Run != nil {
		run = side.Run
	}
	err = run(t)
	for _, n := range servers {
		if err != nil && !n.Running() {
			err = fmt.Errorf("%w\nthe server at %s has ended:\n%s", err, n.Addr, n.LogTail())
		}
	}
	err = errors.Join(err, t.cleanups.run())
	settle(servers)
	return t.values, err
}

func (r *runner) startPeer(side Side) (testrig.Cluster, error) {
	if servers, ok := r.running[side.Peer]; ok || side.Peer == nil {
		return servers, nil
	}
	dir, err := os.MkdirTemp(r.workDir, side.Name)
	if err != nil {
		return nil, err
	}
	servers, err := side.Peer.New(dir)
	if err != nil {
		return nil, err
	}
	if err := servers.Start(); err != nil {
		return nil, err
	}
	r.running[side.Peer] = servers
	return servers, nil
}

// stopPeers stops the peers that none of the remaining rows needs.
func (r *runner) stopPeers(remaining []Row) error {
	var errs []error
	for peer, servers := range r.running {
		needs := func(row Row) bool {
			return slices.ContainsFunc(row.Sides, func(s Side) bool { return s.Peer == peer })
		}
		if !slices.ContainsFunc(remaining, needs) {
			errs = append(errs, servers.Remove())
			delete(r.running, peer)
			delete(r.warmed, peer)
		}
	}
	return errors.Join(errs...)
}

// settle lets the servers finish their background work and the disk its
// writeback, so that a run does not pay for what came before it.
func settle(servers testrig.Cluster) {
	const step, stepsMax = 50 * time.Millisecond, 40
	runtime.GC()
	for range stepsMax {
		before := servers.Usage().CPU
		time.Sleep(step)
		if servers.Usage().CPU-before <= step/10*time.Duration(len(servers)) {
			break
		}
	}
	syscall.Sync()
}
