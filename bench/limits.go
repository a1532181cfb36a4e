package main

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// What the disk and the loopback interface can do with no log in the way.

const (
	echoEnv      = "BENCH_ECHO" // Makes this program an echo server at the given address.
	messageBytes = 200          // About one Produce request of one record.
)

var (
	echoPeer = &Peer{New: func(dir string) (testrig.Cluster, error) {
		self, err := os.Executable()
		if err != nil {
			return nil, err
		}
		port, err := testrig.ReservePorts()
		addr := testrig.Loopback(port)
		return testrig.Cluster{{Dir: dir, Addr: addr, Argv: []string{self}, Env: []string{echoEnv + "=" + addr}}}, err
	}}

	rawDiskSide = Side{Name: "disk", Run: func(t *Trial) error {
		sustain(t)
		return appendSynced(t)
	}}
	rawRoundTripSide = Side{Name: "raw", Peer: echoPeer, Run: timeSteps(roundTrip, overwriteSynced)}
)

func limitRows() []Row {
	limit := func(name, work string, side Side, m Metric) Row {
		return Row{Name: name, Work: work, Order: 900, Sides: []Side{side}, Targets: []Target{{Metric: m}}, Cold: true}
	}
	return []Row{
		limit("limit-append", "the disk alone: 512 KiB appends to one file, each synced",
			Side{Name: "disk", Run: appendSynced}, bandwidth),
		limit("limit-overwrite", "the disk alone: 512 KiB direct overwrites, each synced, as the journal does",
			Side{Name: "disk", Run: overwriteDirect}, bandwidth),
		limit("limit-sync", "the disk alone: a 200 B overwrite and a sync",
			Side{Name: "disk", Run: timeSteps(overwriteSynced)}, timeEach),
		limit("limit-loopback", "loopback alone: a 200 B round trip between two processes",
			Side{Name: "loopback", Peer: echoPeer, Run: timeSteps(roundTrip)}, timeEach),
	}
}

var bandwidth = Metric{"bandwidth", "MB/s"}

func scratchFile(t *Trial) (*os.File, error) {
	dir, err := t.TempDir()
	if err != nil {
		return nil, err
	}
	f, err := os.Create(filepath.Join(dir, "scratch"))
	if err == nil {
		t.Cleanup(f.Close)
	}
	return f, err
}

// appendSynced appends the batches of batches512KiB, and counts their records.
func appendSynced(t *Trial) error {
	f, err := scratchFile(t)
	if err != nil {
		return err
	}
	batch := encodeBatch(batches512KiB.records, payload(batches512KiB.valueBytes))
	err = t.Repeat(1, func(int) (int64, error) {
		if _, err := f.Write(batch); err != nil {
			return 0, err
		}
		return int64(batches512KiB.records), syscall.Fdatasync(int(f.Fd()))
	})
	t.Report(bandwidth, t.values[Rate.Name]/float64(batches512KiB.records)*float64(len(batch))/1e6)
	return err
}

// overwriteDirect is the most that a journal could take if nothing else used the disk.
func overwriteDirect(t *Trial) error {
	const blockBytes, blocks = 512 << 10, 128
	dir, err := t.TempDir()
	if err != nil {
		return err
	}
	f, err := vfs.OS().OpenFile(filepath.Join(dir, "scratch"), os.O_RDWR|os.O_CREATE|vfs.Direct)
	if err != nil {
		return err
	}
	t.Cleanup(f.Close)
	block, written := vfs.AlignedBuffer(blockBytes), int64(0)
	copy(block, payload(blockBytes))
	write := func(int) (int64, error) {
		_, err := f.WriteAt(block, written%blocks*blockBytes)
		written++
		return 1, errors.Join(err, f.Sync())
	}
	for range blocks {
		if _, err := write(0); err != nil {
			return err
		}
	}
	err = t.Repeat(1, write)
	t.Report(bandwidth, t.values[Rate.Name]*blockBytes/1e6)
	return err
}

// A rawStep prepares one raw operation, and returns the function that does it.
type rawStep func(*Trial) (func() error, error)

// timeSteps measures the steps done one after the other.
func timeSteps(prepare ...rawStep) func(*Trial) error {
	return func(t *Trial) error {
		var steps []func() error
		for _, p := range prepare {
			step, err := p(t)
			if err != nil {
				return err
			}
			steps = append(steps, step)
		}
		defer reportTimeEach(t)
		return t.Repeat(1, func(int) (int64, error) {
			for _, step := range steps {
				if err := step(); err != nil {
					return 0, err
				}
			}
			return 1, nil
		})
	}
}

// overwriteSynced writes into blocks that exist already, which is the quickest
// way to make a few bytes durable.
func overwriteSynced(t *Trial) (func() error, error) {
	const pageBytes, pages = 4096, 1024
	f, err := scratchFile(t)
	if err != nil {
		return nil, err
	}
	page := payload(pageBytes)
	for range pages { // One large write would make large folios, each written back whole.
		if _, err := f.Write(page); err != nil {
			return nil, err
		}
	}
	var at int64
	return func() error {
		at = (at + messageBytes) % ((pages - 1) * pageBytes)
		if _, err := f.WriteAt(page[:messageBytes], at); err != nil {
			return err
		}
		return syscall.Fdatasync(int(f.Fd()))
	}, f.Sync()
}

func roundTrip(t *Trial) (func() error, error) {
	conn, err := net.Dial("tcp", t.Servers[0].Addr)
	if err != nil {
		return nil, err
	}
	t.Cleanup(conn.Close)
	message := payload(messageBytes)
	return func() error {
		if _, err := conn.Write(message); err != nil {
			return err
		}
		_, err := io.ReadFull(conn, message)
		return err
	}, nil
}

func serveEcho(addr string) error {
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			for message := make([]byte, messageBytes); ; {
				if _, err := io.ReadFull(conn, message); err != nil {
					return
				}
				if _, err := conn.Write(message); err != nil {
					return
				}
			}
		}()
	}
}
