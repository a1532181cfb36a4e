package ingest

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// timeParser reads the times of one file. Its errors continue the sentence "the time X ...".
type timeParser struct {
	zone   *time.Location
	unit   time.Duration // of a number since 1970, if given
	excel  bool
	layout string // for time.Parse
	order  string // dmy, mdy or ymd: given, or shown by an earlier date
	proof  string // that date
}

var unitOfFormat = map[string]time.Duration{
	"unix": time.Second, "unix-s": time.Second, "unix-ms": time.Millisecond, "unix-us": time.Microsecond, "unix-ns": time.Nanosecond,
}

func newTimeParser(format string, zone *time.Location) (p *timeParser, err error) {
	p = &timeParser{zone: zone, unit: unitOfFormat[format], excel: format == "excel"}
	switch {
	case format == "" || p.unit != 0 || p.excel:
	case format == "dmy" || format == "mdy" || format == "ymd":
		p.order = format
	default:
		p.layout, err = goLayout(format)
	}
	return p, err
}

var layoutOfDirective = map[string]string{
	"%Y": "2006", "%y": "06", "%m": "1", "%d": "2", "%j": "002", "%b": "Jan", "%B": "January", "%a": "Mon", "%A": "Monday",
	"%H": "15", "%I": "3", "%M": "04", "%S": "05", "%f": "999999999", "%p": "PM", "%z": "Z0700", "%:z": "Z07:00",
	"%F": "2006-01-02", "%T": "15:04:05", "%%": "%",
}

var (
	directive = regexp.MustCompile(`%:?.?`)
	// Go takes "_2" for a day that is padded with a space.
	dayAfterUnderscore = regexp.MustCompile(`_2($|[^0])`)
)

// goLayout converts a strftime pattern. A Go layout passes as it is.
func goLayout(pattern string) (layout string, err error) {
	if !strings.Contains(pattern, "%") && strings.Contains(pattern, "2006") && !strings.Contains(pattern, "MST") {
		return pattern, nil
	}
	layout = directive.ReplaceAllStringFunc(pattern, func(d string) string {
		part, ok := layoutOfDirective[d]
		if !ok {
			err = fmt.Errorf("--time-format: %q is not supported", d)
		}
		if (d == "%m" || d == "%d") && (strings.Contains(pattern, "%m%") || strings.Contains(pattern, "%d%")) {
			part = "0" + part // With nothing between them, only their widths part the fields.
		}
		return part
	})
	layout = dayAfterUnderscore.ReplaceAllString(layout, "_02$1")
	if err == nil && (!strings.Contains(pattern, "%") || !strings.Contains(layout, "06")) {
		err = fmt.Errorf("unknown --time-format %q: give dmy, mdy, ymd, unix, unix-ms, unix-us, unix-ns, excel, or a pattern with a year such as '%%d/%%m/%%Y %%H:%%M'", pattern)
	}
	return layout, err
}

// ParseZone reads the name of a time zone, or an offset such as +02:00.
func ParseZone(name string) (*time.Location, error) {
	if strings.EqualFold(name, "local") {
		return time.Local, nil
	}
	if zone, ok := fixedZone(strings.ToLower(name)); ok {
		return zone, nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil || name == "" {
		return nil, fmt.Errorf("%q is not a time zone: give UTC, Local, an offset such as +02:00, or a name such as Europe/Berlin", name)
	}
	return zone, nil
}

var (
	earliestTime, latestTime = time.Unix(0, 0), time.Unix(0, math.MaxInt64)
	errTimeRange             = errors.New("is outside the years 1970 to 2262, which a record's time can hold")
	number                   = regexp.MustCompile(`^(-?\d{1,30})(?:[.,]\d{1,30})?([eE][-+]?\d\d?)?$`)
)

func (p *timeParser) parse(text string) (t time.Time, err error) {
	text = strings.TrimSpace(text)
	switch {
	case p.layout != "":
		t, err = p.parseLayout(text)
	case p.unit != 0 || p.excel || !strings.ContainsAny(text, ":/ ") && isNumber(text):
		t, err = p.parseNumber(text)
	default:
		if t, err = time.Parse(time.RFC3339Nano, text); err != nil {
			t, err = p.parseSpelling(text)
		}
	}
	if err == nil && (t.Before(earliestTime) || t.After(latestTime)) {
		err = errTimeRange
	}
	return t, err
}

func isNumber(text string) bool {
	_, err := strconv.ParseUint(text, 10, 63)
	return err == nil || number.MatchString(text)
}

func (p *timeParser) parseLayout(text string) (time.Time, error) {
	t, err := time.Parse(p.layout, text)
	switch {
	case err != nil:
		return t, errors.New("does not fit --time-format")
	case strings.Contains(p.layout, "Z07") || strings.Contains(p.layout, "-07"):
		return t, nil
	case strings.HasSuffix(p.layout, "Z") && p.zone == nil:
		return t, nil
	}
	return p.inZone(t, "")
}

// unitOfDigits gives the unit of a number that is a time from 1973 or 2001 on in just one of them.
var unitOfDigits = map[int]time.Duration{9: time.Second, 10: time.Second, 13: time.Millisecond, 16: time.Microsecond, 19: time.Nanosecond}

func (p *timeParser) parseNumber(text string) (time.Time, error) {
	whole, exponent := text, ""
	n, notInteger := strconv.ParseInt(text, 10, 64)
	if notInteger != nil {
		parts := number.FindStringSubmatch(text)
		if parts == nil {
			return time.Time{}, errors.New("is not a number, which --time-format asks for")
		}
		whole, exponent = parts[1], parts[2]
	}
	unit := p.unit
	switch {
	case p.excel:
		unit = 24 * time.Hour
	case unit == 0 && exponent != "":
		return time.Time{}, errors.New("is in scientific notation, so it may have lost digits: save the column as text, or accept it with --time-format unix, unix-ms, unix-us or unix-ns")
	case unit == 0:
		if unit = unitOfDigits[len(whole)]; unit == 0 || whole[0] < '1' {
			return time.Time{}, errors.New("is a number in no obvious unit: give --time-format unix, unix-ms, unix-us, unix-ns, excel, or a pattern such as %Y%m%d")
		}
	}
	if notInteger == nil && !p.excel && n >= 0 && n <= math.MaxInt64/int64(unit) {
		return time.Unix(0, n*int64(unit)), nil
	}
	exact, _ := new(big.Rat).SetString(strings.Replace(text, ",", ".", 1)) // The pattern has passed it.
	if p.excel {
		const daysTo1970 = 25569
		exact.Sub(exact, big.NewRat(daysTo1970, 1))
	}
	exact.Mul(exact, big.NewRat(int64(unit), 1))
	nanoseconds := new(big.Int).Quo(exact.Num(), exact.Denom())
	if !nanoseconds.IsInt64() {
		return time.Time{}, errTimeRange
	}
	t := time.Unix(0, nanoseconds.Int64()).UTC()
	if p.excel {
		return p.inZone(t.Round(time.Millisecond), "") // Excel keeps no finer time.
	}
	return t, nil
}

// inZone returns the instant at which the parser's zone showed the clock time that wall has
// in UTC, under the abbreviation if there is one.
func (p *timeParser) inZone(wall time.Time, abbreviation string) (time.Time, error) {
	switch {
	case p.zone == nil && abbreviation != "":
		return wall, fmt.Errorf("is in %s, which could be several zones: say which with --timezone, as in --timezone America/Chicago", strings.ToUpper(abbreviation))
	case p.zone == nil:
		return wall, errors.New("names no time zone: give one, as in --timezone UTC, --timezone Local or --timezone Europe/Berlin")
	}
	var found time.Time
	for _, side := range []time.Duration{-24 * time.Hour, 24 * time.Hour} {
		_, offset := wall.Add(side).In(p.zone).Zone()
		t := wall.Add(-time.Duration(offset) * time.Second).In(p.zone)
		if name, actual := t.Zone(); actual != offset || (abbreviation != "" && !strings.EqualFold(name, abbreviation)) {
			continue
		}
		if !found.IsZero() && !found.Equal(t) {
			return wall, fmt.Errorf("came twice in %s, as the clocks went back: add an offset to it, or give one as --timezone", p.zone)
		}
		found = t
	}
	if found.IsZero() {
		return wall, fmt.Errorf("is one that clocks in %s never showed: check --timezone", p.zone)
	}
	return found, nil
}
