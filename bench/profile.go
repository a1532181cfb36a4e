package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime/pprof"
	"time"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// startProfile begins a CPU profile of oncelog's first node, or of this process
// for a library row, if one is wanted.
func (t *Trial) startProfile() (stop func() error, err error) {
	if t.profilePath == "" {
		return func() error { return nil }, nil
	}
	if err := os.MkdirAll(filepath.Dir(t.profilePath), 0o755); err != nil {
		return nil, err
	}
	f, err := os.Create(t.profilePath)
	if err != nil {
		return nil, err
	}
	if t.Servers == nil {
		if err := pprof.StartCPUProfile(f); err != nil {
			return nil, errors.Join(err, f.Close())
		}
		return func() error {
			pprof.StopCPUProfile()
			return f.Close()
		}, nil
	}
	done := make(chan error, 1)
	go func() { done <- download(f, profileURL(t.Servers[0], t.Duration)) }()
	return func() error { return errors.Join(<-done, f.Close()) }, nil
}

func profileURL(n *testrig.Node, length time.Duration) string {
	return fmt.Sprintf("%s/debug/pprof/profile?seconds=%d", n.URL(), max(1, int(length.Seconds())))
}

func download(w io.Writer, url string) error {
	resp, err := http.Get(url)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", url, resp.Status)
	}
	_, err = io.Copy(w, resp.Body)
	return err
}
