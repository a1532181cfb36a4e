//go:build unix

package server_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/server"
)

// The limit belongs to a process, so the test runs itself again.
func TestALowLimitOnOpenFilesStopsNoPartition(t *testing.T) {
	const child, limit, partitions = "ONCELOG_TEST_FEW_FILES", 128, 150
	if os.Getenv(child) == "" {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
		cmd.Env = append(os.Environ(), child+"=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: limit}))
	srv := must(server.Open(t.TempDir(), server.Config{Kafka: "127.0.0.1:0", Settings: map[string]string{"segment.buffer.bytes": "0"}}))
	topic := must(srv.Store().CreateTopic(t.Context(), "t", oncelog.TopicOptions{Partitions: partitions}))
	appendToAll := func() {
		var pending []oncelog.Pending
		for i := range int32(partitions) {
			pending = append(pending, topic.Partition(i).AppendAsync(oncelog.Record{Value: fmt.Append(nil, i)}))
		}
		for _, p := range pending {
			must(p.Wait(t.Context()))
		}
	}
	appendToAll()

	// Partitions have left room for clients.
	var conns []net.Conn
	for range limit / 4 {
		conns = append(conns, must(net.Dial("tcp", srv.KafkaAddr())))
	}

	// The program that embeds the store takes all that is left.
	var hoard []*os.File
	for f, err := os.Open(os.DevNull); err == nil; f, err = os.Open(os.DevNull) {
		hoard = append(hoard, f)
	}
	appendToAll()
	for _, f := range hoard {
		f.Close()
	}
	for _, c := range conns {
		c.Close()
	}

	read := 0
	for _, err := range topic.Read(t.Context()) {
		check(err)
		read++
	}
	if read != 2*partitions {
		t.Errorf("read %d records of %d", read, 2*partitions)
	}
	check(srv.Close())
}
