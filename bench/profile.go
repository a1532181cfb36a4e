package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime/pprof"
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
	url := fmt.Sprintf("%s/debug/pprof/profile?seconds=%d", t.Servers[0].URL(), max(1, int(t.Duration.Seconds())))
	done := make(chan error, 1)
	go func() { done <- download(f, url) }()
	return func() error { return errors.Join(<-done, f.Close()) }, nil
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
