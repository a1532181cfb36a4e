package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func sampleResults() *results {
	return &results{Rows: map[string]rowResult{"produce": {Machine: "a machine", Sides: map[string]samples{
		"oncelog": {Rate.Name: {9e6, 1.2e6, 1e3}, CPU.Name: {0.25, 0.35}, Memory.Name: {60}},
		"kafka":   {Rate.Name: {1e6}, CPU.Name: {1}},
	}}}}
}

func TestVerdictsComeFromMedians(t *testing.T) {
	table := sampleResults().markdown(true)
	for _, want := range []string{
		"| rate | 1.2 M/s | kafka 1 M/s | 1.2x | ≥ 1.2x: met |",
		"| rate | 1.2 M/s | kafka-flush |  |  |",
		"| CPU each | 0.3 µs | kafka 1 µs | 0.3x | ≤ 0.25x: **missed** |",
		"| anonymous memory | 60 MB | kafka |  | ≤ 0.15x: not run |",
		"| oncelog | 1.2 M/s | 1 k to 9 M in 3 |",
	} {
		if !strings.Contains(table, want) {
			t.Errorf("the table lacks %q:\n%s", want, table)
		}
	}
}

func TestPublishReplacesOnlyTheTable(t *testing.T) {
	page := filepath.Join(t.TempDir(), "page.md")
	if err := os.WriteFile(page, []byte("before\n<!-- bench:begin -->\nold\n<!-- bench:end -->\nafter\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := publish(page, "new\n", sampleResults().chart()); err != nil {
		t.Fatal(err)
	}
	if got, _ := os.ReadFile(page); string(got) != "before\n<!-- bench:begin -->\nnew\n<!-- bench:end -->\nafter\n" {
		t.Errorf("the page is now %q", got)
	}
	svg, _ := os.ReadFile(strings.TrimSuffix(page, "md") + "svg")
	if err := xml.Unmarshal(svg, new(struct{})); err != nil || !strings.Contains(string(svg), ">1.2x<") {
		t.Errorf("the chart does not parse (%v), or lacks its bar:\n%s", err, svg)
	}
}
