package main

import (
	"context"
	"log"
	"slices"
	"time"
)

// A JVM is warmed on each row until its rate stops rising, and a new one for at least warmNewJVM.
const (
	warmStep   = 5 * time.Second
	warmOthers = 2 * time.Second
	warmNewJVM = 40 * time.Second
	warmRise   = 1.02
)

// warmUp runs a side and throws its figures away. It returns how long a JVM took, or zero.
func (r *runner) warmUp(ctx context.Context, row Row, side Side, state *sideState) (time.Duration, error) {
	// The first of the sides that share a JVM warms it.
	first := slices.IndexFunc(row.Sides, func(s Side) bool { return s.Peer == side.Peer })
	if side.Peer == nil || !side.Peer.JVM || row.Sides[first].Name != side.Name {
		_, err := r.runTrial(ctx, row, side, state, 0, min(warmOthers, r.warmMax))
		return 0, err
	}
	var rates []float64
	var spent time.Duration
	for spent < r.warmMax && (r.warmed[side.Peer] < warmNewJVM || rising(rates)) {
		step := min(warmStep, r.warmMax-spent)
		values, err := r.runTrial(ctx, row, side, state, 0, step)
		if err != nil {
			return 0, err
		}
		rates, spent = append(rates, values[Rate.Name]), spent+step
		r.warmed[side.Peer] += step
		log.Printf("%s on %s, warming for %v: rate %s", row.Name, side.Name, spent, number(values[Rate.Name]))
	}
	return spent, nil
}

// rising reports whether the last two rates are above the two before, or it is too early to say.
func rising(rates []float64) bool {
	n := len(rates)
	return n < 4 || rates[n-1]+rates[n-2] > warmRise*(rates[n-3]+rates[n-4])
}
