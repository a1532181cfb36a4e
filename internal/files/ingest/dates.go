package ingest

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// These match lower-case text with single spaces.
var (
	weekdayPrefix = regexp.MustCompile(`^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? `)
	compactISO    = regexp.MustCompile(`^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)`)
	unixDate      = regexp.MustCompile(`^([a-z]{3} \d\d?) (\d\d:.*) (\d{4})$`)
	datePrefix    = regexp.MustCompile(`^(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(\d{1,4})(?:$|t|:|,? (?:at )?)`)
	clockTime     = regexp.MustCompile(`^(\d\d?)(?::(\d\d)(?::(\d\d)(?:[.,](\d+))?)?)? ?(?:([ap])\.?m\b\.?)? ?(.*)$`)
	zoneOffset    = regexp.MustCompile(`^(?:utc|gmt)?([-+])(\d\d?):?([0-5]\d)?(?: [a-z]+| \(.*\))?$`)
	zoneName      = regexp.MustCompile(`^[a-z]{0,5}$`)
)

var errSpelling = errors.New("is in no known form: write it like 2026-01-31T09:00:00Z, or describe it with --time-format")

// parseSpelling reads a date, perhaps with a time of day and a zone, as spreadsheets and logs write them.
func (p *timeParser) parseSpelling(written string) (time.Time, error) {
	text := weekdayPrefix.ReplaceAllString(strings.ToLower(strings.Join(strings.Fields(written), " ")), "")
	text = compactISO.ReplaceAllString(text, "$1-$2-$3 $4:$5:$6")
	text = unixDate.ReplaceAllString(text, "$1 $3 $2")
	parts := datePrefix.FindStringSubmatch(text)
	if parts == nil {
		return time.Time{}, errSpelling
	}
	sinceMidnight, zone, err := parseClock(text[len(parts[0]):])
	if err != nil {
		return time.Time{}, err
	}
	date, err := p.parseDate(written, parts[1], parts[2], parts[3])
	if err != nil {
		return time.Time{}, err
	}
	wall := date.Add(sinceMidnight)
	if fixed, ok := fixedZone(zone); ok {
		_, offset := wall.In(fixed).Zone()
		return wall.Add(-time.Duration(offset) * time.Second), nil
	}
	if !zoneName.MatchString(zone) {
		return time.Time{}, errSpelling
	}
	return p.inZone(wall, zone)
}

func (p *timeParser) parseDate(written, first, second, third string) (time.Time, error) {
	order := p.order
	switch {
	case len(first) == 4 && monthNamed(first) == 0:
		order = "ymd"
	case monthNamed(first) != 0:
		order = "mdy"
	case monthNamed(second) != 0 && (order != "ymd" || len(third) == 4):
		order = "dmy"
	case p.order != "" && p.proof == "":
	case len(third) != 4:
		return time.Time{}, errors.New("does not show which part is the year: give --time-format dmy, mdy or ymd")
	default:
		var err error
		if order, err = p.dayMonthOrder(written, integer(first), integer(second)); err != nil {
			return time.Time{}, err
		}
	}
	part := func(letter rune) string { return []string{first, second, third}[strings.IndexRune(order, letter)] }
	year, month, day := integer(part('y')), max(integer(part('m')), monthNamed(part('m'))), integer(part('d'))
	if len(part('y')) == 2 {
		year = 1970 + (year+30)%100
	}
	date := time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	if int(date.Month()) != month || date.Day() != day {
		return date, fmt.Errorf("is not a date when read as %s: correct it, or give another --time-format", order)
	}
	return date, nil
}

// dayMonthOrder settles 03/04/2026 by an earlier date in the file that can be read in only one way.
func (p *timeParser) dayMonthOrder(written string, first, second int) (string, error) {
	shown := ""
	switch {
	case first > 12:
		shown = "dmy"
	case second > 12:
		shown = "mdy"
	case p.order != "":
		return p.order, nil
	case first == second:
		return "dmy", nil
	default:
		return "", errors.New("could have the day or the month first: give --time-format dmy or --time-format mdy")
	}
	if p.order != "" && p.order != shown {
		return "", fmt.Errorf("has its day and month the other way round from %q above: correct one, and give --time-format dmy or mdy", p.proof)
	}
	p.order, p.proof = shown, written
	return shown, nil
}

// parseClock reads a time of day, and returns what follows it.
func parseClock(text string) (sinceMidnight time.Duration, rest string, err error) {
	if text == "" || text == "utc" {
		return 0, text, nil
	}
	parts := clockTime.FindStringSubmatch(text)
	if parts == nil || (parts[2] == "" && parts[5] == "") {
		return 0, "", errSpelling
	}
	hour, minute, second := integer(parts[1]), integer(parts[2]), integer(parts[3])
	if hour > 23 || minute > 59 || second > 59 || (parts[5] != "" && (hour == 0 || hour > 12)) {
		return 0, "", errors.New("has no such time of day")
	}
	switch parts[5] {
	case "a":
		hour %= 12
	case "p":
		hour = hour%12 + 12
	}
	nanoseconds := integer((parts[4] + "000000000")[:9])
	return time.Duration((hour*60+minute)*60+second)*time.Second + time.Duration(nanoseconds), parts[6], nil
}

func fixedZone(text string) (*time.Location, bool) {
	if text == "z" || text == "utc" || text == "gmt" {
		return time.UTC, true
	}
	parts := zoneOffset.FindStringSubmatch(text)
	if parts == nil || integer(parts[2]) > 14 {
		return nil, false
	}
	seconds := (integer(parts[2])*60 + integer(parts[3])) * 60
	if parts[1] == "-" {
		seconds = -seconds
	}
	return time.FixedZone(text, seconds), true
}

var months = strings.Fields("january february march april may june july august september october november december")

// monthNamed returns the number of an English month or its abbreviation, or zero.
func monthNamed(name string) int {
	return 1 + slices.IndexFunc(months, func(month string) bool { return len(name) >= 3 && strings.HasPrefix(month, name) })
}

// integer returns the value of digits, and zero for anything else.
func integer(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}
