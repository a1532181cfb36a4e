package compat

import (
	"cmp"
	"fmt"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/test/compat/driver"
)

// driverEnv turns this test binary into the driver of a Go client.
const driverEnv = "COMPAT_DRIVER"

// brokerKinds lists what to test: oncelog, cluster (three nodes of it) or kafka.
// The protocol cases run on each, and all other cases on the first.
var brokerKinds = strings.Split(cmp.Or(os.Getenv("COMPAT_BROKERS"), "oncelog,kafka"), ",")

// workDir holds the files of the servers that tests share.
var workDir string

func TestMain(m *testing.M) {
	log.SetFlags(0)
	if os.Getenv(driverEnv) != "" {
		if err := driver.Run(os.Args[1]); err != nil {
			log.Fatal(err)
		}
		return
	}
	var err error
	if workDir, err = os.MkdirTemp("", "oncelog-compat"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(workDir)
	defer stopSharedBrokers()
	defer func() { stopChromium() }()
	m.Run()
}

// patience bounds every wait. It is long, since only a failing test waits it out.
var patience = durationFromEnv("COMPAT_PATIENCE", 3*time.Minute)

func durationFromEnv(name string, otherwise time.Duration) time.Duration {
	text := os.Getenv(name)
	if text == "" {
		return otherwise
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		log.Fatalf("%s: %v", name, err)
	}
	return d
}

// eventually polls until check returns nil.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	for began := time.Now(); ; {
		err := check()
		if err == nil {
			return
		}
		waited := time.Since(began)
		if waited > patience {
			t.Fatalf("after %v: %v", patience, err)
		}
		time.Sleep(min(max(waited/10, 5*time.Millisecond), 250*time.Millisecond))
	}
}

// need returns an error with the given text unless ok.
func need(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
