"""Model-written usage notes: for common words, which replacements read well in the word's everyday sense.

WordNet's commonest "passage" is a transition, and the nearest vector to "doctor" is a nurse. The notes only veto: a
method must still find a replacement in its own source. A word with nothing after its colon is left alone, and a word
that is not here is judged by WordNet's sense counts.
"""

_NOUNS = """
accident: mishap, incident; activity: pursuit, pastime, event; actor: performer; advantage: benefit
advertisement: ad, advert; advice: guidance, counsel; agent: operative; aim: goal, purpose, objective
airport: airfield; amount: quantity, sum; animal: creature, beast; answer: reply, response; apartment: flat
app: application; area: region, zone, district; army: military; art: craft, skill; article: piece, essay, story
attack: assault; attitude: stance, position, outlook, view; audience: public, crowd; author: writer, narrator
award: prize, honor; baby: infant; background: context, basis, setting; bag: sack; ban: prohibition, restriction
battle: fight; beauty: loveliness, charm, splendor; beginning: start; benefit: advantage; boat: vessel, ship
book: volume, publication, work; boss: chief, employer; boy: youngster, youth; building: structure
business: company, firm, enterprise; camp: campsite; candidate: applicant, contender; car: automobile, auto, vehicle
cash: money; cause: source, origin; chance: opportunity, prospect; change: alteration, modification, shift
character: figure; child: kid, youngster; choice: option, selection, pick; city: town, metropolis; class:
cliff: bluff, crag; clothes: garments, outfits; club: association; college: university; color: shade, hue
company: firm, business, corporation; competition: contest; contribution: gift, benefit; corpse: body, cadaver
cost: price, expense; country: nation, state, land; couple: pair; course: class, program; crime: offense
customer: client, buyer, consumer, shopper; danger: risk, hazard, peril; difference: distinction
dinner: banquet, meal, supper; director: filmmaker; disaster: catastrophe, calamity, tragedy
disease: illness, sickness; doctor: physician, medic; dog: hound, canine; earth: globe, planet; effect: impact
end: conclusion, finish; enemy: foe, opponent; event: occasion; exam: test, examination
example: instance, illustration, case; exercise: workout; experience: adventure; experiment: test, trial, study
expert: specialist; expression: phrase, saying, term; facility: amenity; family: household; father: dad
feeling: emotion, mood; fight: battle, struggle; film: movie, picture, motion picture; food: meal, dish
forest: woodland; friend: pal, companion, buddy; game:; gift: present; girl: young lady; goal: aim, objective
grain: seed; ground: soil, earth; group: band, team; gun: firearm, weapon; hobby: pastime, pursuit, interest
holder: owner, bearer; holiday: vacation; hospital: clinic; hotel: inn, lodge; house: home, residence
housewife: homemaker; housework: housekeeping; idea: thought, notion, concept, point; illness: sickness, disease
image: picture, photo; increase: rise, gain, growth; instrument:; job: occupation, position; journey: trip, voyage
kid: child, youngster; killer: murderer; kind: sort, type, variety; label: tag; language: tongue; law: rule, regulation
leader: head, chief; lesson: class, session; letter: note, message; life:; listener: hearer; location: place, site
lover: fan, enthusiast; magazine: periodical, publication, journal; man: gentleman, guy, fellow
medicine: medication, drug; meeting: gathering; method: technique, approach; mistake: error; money: cash
mother: mom; movie: film, picture, motion picture; name:; novelist: writer, author; number:
obstacle: obstruction, barrier, hurdle, difficulty; occupation: job, profession; opinion: view, belief
origin: root, source, beginning; owner: proprietor; part: portion; passage: text, excerpt, article, extract, piece
passenger: traveler, rider; people: individuals, persons, folks; percentage: proportion, share, percent
performance: presentation, show; period: phase, time; person: individual; photo: photograph, picture, image
phrase: expression; picture: image, photo; place: spot, location, site; plan: scheme, strategy
plane: airplane, aircraft; play: drama, show; player: participant; position: post, job; power:
prejudice: bias, discrimination; price: cost; prison: jail; prize: award; problem: difficulty, trouble, issue
profession: occupation, career; program: scheme, course; programme: program, show; publisher: publishing house
purpose: aim, goal, objective; question: query; reader:; reason: motive; region: area; relationship: connection
report: account; researcher: investigator, scientist; result: outcome, consequence; river: waterway; road: street, route
role: part, function; room: chamber; rule: regulation; school: academy; scientist: researcher; section: part, segment
series:; ship: vessel, boat; shop: store; shyness: timidity; skill: ability; soldier: trooper; song: tune
source: supply; speech: address, talk; state:; statement: claim, assertion; step: stage; stone: rock; store: shop
story: tale, narrative; street: road, avenue; student: pupil, learner; study: survey, investigation, report
subject: topic, theme; substance: material, chemical; suggestion: proposal, recommendation, tip; survey: study, poll
talk: speech, lecture; teacher: instructor, tutor, educator; team: squad, club; technology: innovation, technique
test: exam; text: passage, article, excerpt, piece; theatre: theater, playhouse; theme: subject, topic
thing: factor, matter, point; time:; title: heading, headline, name; topic: subject, theme; tour: trip, journey, excursion
tourist: visitor, traveler; town: city; transport: transportation, transit; trip: journey, tour; type: kind, sort
universe: cosmos; video: clip, recording; village: hamlet; visitor: guest, tourist; war: conflict; way: method, manner
woman: lady; word: term, expression; work:; worker: employee; world: globe; writer: author
"""

_VERBS = """
accept:; achieve: attain, accomplish; act:; adopt: embrace, introduce; agree:; allow: permit; appear:
appoint: name, designate; arrest: apprehend, detain; ask:; attack: assault; attempt: try; attend: join
attract: interest, entice; become:; begin: start, commence; believe: think, suppose; build: construct, erect
buy: purchase; cause: produce, trigger, lead; celebrate: observe, mark; challenge: test; change: alter, modify
choose: select, pick; clean: wash, cleanse; climb: scale, ascend; close: shut; complete: finish
conduct: carry out, perform; consider: deem, judge; create: produce, invent; decide: resolve; defeat: beat
defend: support, justify; describe: depict, characterize, portray; destroy: ruin, wreck; develop: create, design
die: perish; direct:; discover: find, uncover; dissolve: disband; eat: consume; end: finish, conclude
enjoy: appreciate, savor, relish; escape: flee; establish: found, create; explain: clarify; fight: combat, battle
finish: complete; follow:; force: compel, oblige; found: establish, create; happen: occur; hate: detest, dislike
help: assist, aid; hide: conceal; hire: employ; hurt: injure; improve: enhance; include:; influence: affect, shape
introduce:; invent: devise, create; investigate: examine, probe; involve: include, feature; kill: slay; learn:; live:
locate: situate; love: adore; marry: wed; meet: encounter; mention: cite, name, list; murder: kill, slay
need: require; offer: provide, supply; open:; own: possess; predict: forecast, anticipate; prefer: favor
press: push; prevent: stop; produce: create; protect: shield, guard, safeguard; prove: demonstrate; provide: supply
publish: issue, release; reach:; read:; receive: get, obtain; reduce: decrease, lower; release:; remain: stay
remember: recall; require: need; rescue: save; reveal: disclose; see:; seem: appear; select: choose, pick; send: dispatch
show: display, present; solve: resolve, settle; speak:; spend:; start: begin, commence; stay: remain; stop:
study:; suggest: propose; suppose: assume, imagine; teach:; tend:; throw: toss, hurl; try: attempt
understand: comprehend, grasp; visit: see, tour; want: wish, desire; watch: see, view; wear:; win:; write: compose, pen
"""

_ADJECTIVES = """
academic: scholastic, educational; afraid: scared, frightened; angry: furious, annoyed; available: accessible
bad: poor, terrible; basic: elementary, introductory, simple; beautiful: lovely, gorgeous; best: finest, ideal
big: large, huge, great; brave: courageous; certain:; cheap: inexpensive; clever: smart; common: usual, general
correct: right, accurate; dangerous: risky, hazardous; dead: deceased; deep:; different:; difficult: hard, tough
easy: simple; entire: whole; expensive: costly, pricey; famous: renowned, celebrated, famed, noted; fast: quick, rapid
fictional: fictitious, imaginary; final: last; free:; full:; funny: amusing; good: fine; great: tremendous, enormous
happy: cheerful, glad, content; hard:; high:; historical: historic; huge: enormous, immense
important: significant, crucial, essential, vital; interesting: intriguing; large: big, huge; local:; low:
main: chief, primary, principal, central; major: main, principal, chief; naughty: mischievous, unruly; new:
nice: pleasant; old:; open:; original: initial; particular: specific, certain; poor:; popular:; possible:
psychological: mental, emotional; quick: fast, rapid; real: actual, true; recent:; rich: wealthy; right:
sad: unhappy; satisfactory: acceptable, adequate, decent; serious: grave, severe; short:; sick: ill
simple: easy; small: little, tiny; special: particular; strange: odd, unusual; strong: powerful
suitable: appropriate, fitting, suited, apt; terrible: awful, dreadful; total: overall, combined; true:
useful: helpful; whole: entire; wrong: incorrect; young: youthful
"""

_ADVERBS = """
abroad: overseas; actually: really; almost: nearly, practically; always:; commonly: usually, generally
especially: particularly, specially; eventually: finally, ultimately; finally: eventually, ultimately
illegally: unlawfully, illicitly; immediately: instantly; mainly: chiefly, primarily, principally, mostly, largely
mostly: mainly, largely; nearly: almost; often: frequently; originally: initially; probably: likely, presumably
quickly: rapidly, swiftly; really: truly, actually; recently: lately; soon: shortly; suddenly: abruptly
usually: normally, generally, typically
"""


def _parse(notes: str) -> dict[str, tuple[str, ...]]:
    entries = (entry.partition(":") for line in notes.splitlines() for entry in line.split(";") if entry)
    return {word.strip(): tuple(filter(None, map(str.strip, others.split(",")))) for word, _, others in entries}


USAGE = {"n": _parse(_NOUNS), "v": _parse(_VERBS), "a": _parse(_ADJECTIVES), "r": _parse(_ADVERBS)}
