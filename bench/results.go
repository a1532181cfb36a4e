package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// results holds every figure measured, by row, side and metric name.
type results struct {
	Rows map[string]rowResult `json:"rows"`
}

// machines lists those that the rows ran on, in the table's order.
func (r *results) machines() (all []string) {
	for _, row := range allRows {
		if result, ok := r.Rows[row.Name]; ok && !slices.Contains(all, result.Machine) {
			all = append(all, result.Machine)
		}
	}
	return all
}

type rowResult struct {
	Machine string `json:"machine"`
	Note    string `json:"note,omitempty"`
	// WarmSeconds is how long a JVM took until its rate stopped rising.
	WarmSeconds int                `json:"warm_seconds,omitempty"`
	Sides       map[string]samples `json:"sides"`
}

// samples holds one value a round for each metric.
type samples map[string][]float64

func (s samples) with(values map[string]float64) samples {
	if s == nil {
		s = samples{}
	}
	for name, v := range values {
		s[name] = append(s[name], v)
	}
	return s
}

func (s samples) median(m Metric) (float64, bool) {
	sorted := slices.Sorted(slices.Values(s[m.Name]))
	n := len(sorted)
	if n == 0 {
		return 0, false
	}
	return (sorted[(n-1)/2] + sorted[n/2]) / 2, true
}

// loadResults reads path. No path, or no file, gives empty results.
func loadResults(path string) (*results, error) {
	res := &results{Rows: map[string]rowResult{}}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return res, nil
	}
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, res); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return res, nil
}

func (r *results) save(path string) error {
	if path == "" {
		return nil
	}
	data, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}

func describeMachine() string {
	after := func(path, label string) string {
		data, _ := os.ReadFile(path) // A missing file leaves a blank.
		_, rest, _ := strings.Cut(string(data), label)
		line, _, _ := strings.Cut(rest, "\n")
		return strings.Trim(line, " \t:\"")
	}
	var kib float64
	_, _ = fmt.Sscan(after("/proc/meminfo", "MemTotal"), &kib)
	kernel, _, _ := strings.Cut(after("/proc/version", "Linux version"), " ")
	return fmt.Sprintf("%d cores of %s, %.0f GiB, Linux %s, %s, Java %s",
		runtime.NumCPU(), after("/proc/cpuinfo", "model name"), kib/(1<<20), kernel, runtime.Version(),
		after(filepath.Join(testrig.NewestJDK(), "release"), "JAVA_VERSION="))
}
