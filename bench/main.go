package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"
)

type options struct {
	rows, sides         string
	duration, warmMax   time.Duration
	rounds              int
	full, list, release bool
	dir, profileDir     string
	results, publish    string
}

func main() {
	log.SetFlags(0)
	if addr := os.Getenv(echoEnv); addr != "" {
		log.Fatal(serveEcho(addr))
	}
	var o options
	flag.StringVar(&o.rows, "rows", ".*", "run the rows whose whole name matches this `regexp`")
	flag.StringVar(&o.sides, "sides", ".*", "run the sides whose whole name matches this `regexp`, such as oncelog|kafka")
	flag.BoolVar(&o.release, "release", false, "add the release "+releaseCommit+" as a side, wherever oncelog runs as a server")
	flag.DurationVar(&o.duration, "duration", 2*time.Second, "length of one run")
	flag.DurationVar(&o.warmMax, "warm", 2*time.Minute, "longest warm-up of a JVM on a row, which ends sooner once its rate stops rising")
	flag.IntVar(&o.rounds, "rounds", 3, "runs of each side, of which the median counts")
	flag.BoolVar(&o.full, "full", false, "use the full sizes (gigabytes, 30 s runs) instead of short ones")
	flag.BoolVar(&o.list, "list", false, "list the rows and their sides")
	flag.StringVar(&o.dir, "dir", "", "keep the servers' data under this `directory` (default: the temporary one)")
	flag.StringVar(&o.profileDir, "cpuprofile", "", "save a CPU profile of oncelog for each row in this `directory`")
	flag.StringVar(&o.results, "results", "", "merge the results into this JSON `file`, and report all that it holds")
	flag.StringVar(&o.publish, "publish", "", "rewrite the table in this Markdown `file`, and the chart beside it")
	flag.Parse()
	if flag.NArg() > 0 || o.rounds < 1 || o.duration <= 0 {
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := runBench(ctx, o)
	stop()
	if err != nil {
		log.Fatal("bench: ", err)
	}
}

func runBench(ctx context.Context, o options) error {
	rowPattern, rowErr := regexp.Compile("^(?:" + o.rows + ")$")
	sidePattern, sideErr := regexp.Compile("^(?:" + o.sides + ")$")
	if err := errors.Join(rowErr, sideErr); err != nil {
		return err
	}
	rows := selectRows(rowPattern, sidePattern, o.release)
	if o.list {
		for _, row := range rows {
			fmt.Printf("%-18s %s %v\n", row.Name, row.Work, row.sideNames())
		}
		return nil
	}
	res, err := loadResults(o.results)
	if err != nil {
		return err
	}
	if len(rows) == 0 && len(res.Rows) == 0 {
		return errors.New("no row matches -rows and -sides; see -list")
	}

	runErr := runRows(ctx, o, rows, res)
	fmt.Print(res.markdown(true))
	if o.publish != "" {
		return errors.Join(runErr, publish(o.publish, res.markdown(false), res.chart()))
	}
	return runErr
}
