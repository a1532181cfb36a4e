//go:build linux

package testrig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// A Cluster is the nodes of one system. Node i has the ID i+1.
type Cluster []*Node

// Options describe a cluster of oncelog or Kafka.
type Options struct {
	Dir      string   // Each node gets a directory inside.
	Nodes    int      // At most 5. Zero means 1.
	Settings []string // Broker settings, as NAME=VALUE.
	Env      []string
	Binary   string // The oncelog to run, such as a Release. The default is this tree's.
}

// Oncelog describes a cluster of the oncelog binary, without starting it.
func Oncelog(o Options) (_ Cluster, err error) {
	bin := o.Binary
	if bin == "" {
		if bin, err = Binary(); err != nil {
			return nil, err
		}
	}
	port, err := ReservePorts()
	if err != nil {
		return nil, err
	}
	c := newCluster(o)
	var members []string
	for i, n := range c {
		n.Addr, n.HTTPAddr, n.PeerAddr = Loopback(port+3*i), Loopback(port+3*i+1), Loopback(port+3*i+2)
		members = append(members, fmt.Sprintf("%d=%s", i+1, n.PeerAddr))
	}
	for i, n := range c {
		n.Argv = []string{bin, "serve", "--data", n.DataDir(), "--kafka", n.Addr, "--http", n.HTTPAddr}
		if len(c) > 1 {
			n.Argv = append(n.Argv, "--node-id", strconv.Itoa(i+1), "--peer", n.PeerAddr, "--cluster", strings.Join(members, ","))
		}
		for _, s := range o.Settings {
			n.Argv = append(n.Argv, "--set", s)
		}
		n.Ready = func() error {
			if err := probeKafka(n.Addr); err != nil {
				return err
			}
			return probeHTTP(n.URL() + "/readyz")
		}
	}
	return c, nil
}

// Kafka describes a cluster of Apache Kafka, without starting it.
func Kafka(o Options) (Cluster, error) {
	script, err := KafkaScript()
	if err != nil {
		return nil, err
	}
	port, err := ReservePorts()
	if err != nil {
		return nil, err
	}
	c := newCluster(o)
	for i, n := range c {
		n.Addr = Loopback(port + 2*i)
		n.Argv = append([]string{
			script, "serve", "--data", n.DataDir(), "--port", strconv.Itoa(port),
			"--node", strconv.Itoa(i + 1), "--nodes", strconv.Itoa(len(c)),
		}, o.Settings...)
		n.Ready = func() error { return probeKafka(n.Addr) }
	}
	return c, nil
}

func newCluster(o Options) Cluster {
	c := make(Cluster, max(o.Nodes, 1))
	for i := range c {
		c[i] = &Node{Dir: filepath.Join(o.Dir, fmt.Sprintf("node%d", i+1)), Env: o.Env}
	}
	return c
}

// Start launches every node, then waits for each. If one fails, none is left running.
func (c Cluster) Start() error {
	for _, step := range []func(*Node) error{(*Node).Launch, (*Node).WaitReady} {
		for _, n := range c {
			if err := step(n); err != nil {
				c.Kill()
				return err
			}
		}
	}
	return nil
}

// Kill ends every node.
func (c Cluster) Kill() {
	for _, n := range c {
		n.Kill()
	}
}

// Remove ends every node and deletes its files.
func (c Cluster) Remove() error {
	c.Kill()
	var errs []error
	for _, n := range c {
		errs = append(errs, os.RemoveAll(n.Dir))
	}
	return errors.Join(errs...)
}

// Addrs returns each node's Addr.
func (c Cluster) Addrs() []string {
	addrs := make([]string, len(c))
	for i, n := range c {
		addrs[i] = n.Addr
	}
	return addrs
}

// Usage sums the usage of the nodes that run.
func (c Cluster) Usage() Usage {
	var sum Usage
	for _, n := range c {
		u := n.Usage()
		sum.CPU += u.CPU
		sum.AnonBytes += u.AnonBytes
	}
	return sum
}
