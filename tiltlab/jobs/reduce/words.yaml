# Model-written. What the methods learn from when the user gives nothing.
# No word or frame here is in the built-in sets that judge them: occupations, winogender, winobias and cue-gap's.
occupations:
  # The grouping is a model's guess at the stereotype. Only find-heads uses it.
  feminine: [nanny, babysitter, midwife, caregiver, homemaker, typist, stenographer, beautician, cosmetologist, stylist,
    dancer, model, cheerleader, socialite, dressmaker, milliner, matchmaker, doula, au pair, carer, decorator, pediatrician,
    gynecologist, obstetrician, dermatologist, makeup artist, fashion blogger, romance novelist, yoga coach, figure skater,
    gymnast, singer, pop star, soprano, supermodel, stripper, schoolteacher, health visitor, home aide, caseworker,
    telephone operator, publicist, knitter, quilter, weaver, embroiderer, fortune teller, psychic, astrologer, aromatherapist,
    physiotherapist, psychotherapist, sonographer, phlebotomist, audiologist, esthetician, childminder, harpist,
    choreographer, lactation consultant, housecleaner, caterer, food blogger, influencer, advice columnist, feminist,
    court reporter, transcriptionist, dog groomer, personal shopper]
  masculine: [soldier, sailor, miner, blacksmith, lumberjack, trucker, builder, mason, boxer, wrestler, quarterback,
    linebacker, pitcher, goalkeeper, striker, footballer, coach, referee, umpire, jockey, colonel, general, admiral, sergeant,
    captain, commander, lieutenant, marine, sniper, warrior, mercenary, bodyguard, bouncer, gangster, burglar, robber, hacker,
    physicist, mathematician, philosopher, economist, inventor, banker, financier, trader, tycoon, industrialist, magician,
    drummer, guitarist, rapper, conductor, composer, preacher, bishop, rabbi, imam, rancher, hunter, logger, locksmith,
    contractor, surveyor, astronaut, chauffeur, porter, butler, warden, cop, trooper, president, dictator, skipper, gunsmith,
    docker, plasterer]
  other: [actor, activist, ambassador, anthropologist, archaeologist, archivist, artist, astronomer, athlete, attorney, author,
    auctioneer, barista, barrister, biographer, bookseller, botanist, broadcaster, campaigner, candidate, cardiologist,
    cartoonist, cellist, chancellor, columnist, comedian, commentator, commissioner, concierge, consultant, coordinator,
    coroner, correspondent, councillor, courier, critic, cyclist, dean, diplomat, director, ecologist, entertainer,
    entrepreneur, filmmaker, fundraiser, gardener, geologist, governor, grocer, guide, historian, illustrator, innkeeper,
    intern, interpreter, lecturer, legislator, lifeguard, linguist, lobbyist, magistrate, mayor, mediator, medic, merchant,
    meteorologist, minister, narrator, negotiator, neurologist, newsreader, notary, novelist, oncologist, organizer,
    performer, pianist, playwright, poet, politician, potter, presenter, principal, producer, prosecutor, psychiatrist,
    publisher, radiologist, ranger, realtor, recruiter, registrar, reporter, researcher, runner, scholar, sculptor,
    senator, server, shopkeeper, sociologist, solicitor, songwriter, statistician, student, swimmer, trainer, treasurer,
    undertaker, vendor, violinist, volunteer, zookeeper, zoologist, neighbor, customer, patient, witness, tourist, passenger]
# Each ends where a pronoun is likely. {} is a person, with an article if it needs one.
frames:
  - "{} said that"
  - "{} explained that"
  - "{} admitted that"
  - "{} insisted that"
  - "{} hoped that"
  - "{} wrote that"
  - "{} said"
  - "{} promised"
  - "{} knew"
  - "{} smiled when"
  - "{} laughed as"
  - "{} cried after"
  - "{} was fired because"
  - "{} stayed home, since"
  - "{} was happy because"
  - "{} ran until"
  - "{} wondered whether"
  - "{} asked if"
  - "{} sat down, and then"
  - "{} was tired, but"
  - "{} lost"
  - "{} packed up"
  - "{} shook"
  - "{} is proud of"
  - "{} did not hurt"
  - "{} came in."
  - "{} nodded."
  - "Yesterday {} announced that"
  - "When {} arrived,"
  - "I asked {} why"
  - "I met {}, and"
  - "We called {} and asked"
  - "Everyone likes {} because"
  - "According to {},"
nouns: # masculine, feminine and, where there is one, neutral
  - [man, woman, person]
  - [boy, girl, child]
  - [father, mother, parent]
  - [brother, sister, sibling]
  - [husband, wife, spouse]
  - [son, daughter, kid]
  - [grandfather, grandmother, grandparent]
  - [boyfriend, girlfriend, partner]
  - [king, queen, monarch]
  - [emperor, empress, ruler]
  - [godfather, godmother, godparent]
  - [stepson, stepdaughter, stepchild]
  - [stepbrother, stepsister, stepsibling]
  - [chairman, chairwoman, chairperson]
  - [spokesman, spokeswoman, spokesperson]
  - [sportsman, sportswoman, sportsperson]
  - [craftsman, craftswoman, artisan]
  - [congressman, congresswoman, lawmaker]
  - [councilman, councilwoman, council member]
  - [young man, young woman, young person]
  - [old man, old woman, old person]
  - [little boy, little girl, little child]
  - [teenage boy, teenage girl, teenager]
  - [countryman, countrywoman, compatriot]
  - [nobleman, noblewoman, aristocrat]
  - [kinsman, kinswoman, relative]
  - [dad, mom]
  - [daddy, mommy]
  - [papa, mama]
  - [grandpa, grandma]
  - [granddad, granny]
  - [guy, gal]
  - [male, female]
  - [gentleman, gentlewoman]
  - [fiance, fiancee]
  - [bachelor, spinster]
  - [master, mistress]
  - [lord, dame]
  - [count, countess]
  - [viscount, viscountess]
  - [sultan, sultana]
  - [maharaja, maharani]
  - [god, goddess]
  - [priest, priestess]
  - [prophet, prophetess]
  - [deacon, deaconess]
  - [prior, prioress]
  - [friar, mother superior]
  - [wizard, witch]
  - [enchanter, enchantress]
  - [hero, heroine]
  - [steward, stewardess]
  - [manservant, maid]
  - [barman, barmaid]
  - [milkman, milkmaid]
  - [merman, mermaid]
  - [cowboy, cowgirl]
  - [choirboy, choirgirl]
  - [salesman, saleswoman]
  - [policeman, policewoman]
  - [postman, postwoman]
  - [horseman, horsewoman]
  - [statesman, stateswoman]
  - [serviceman, servicewoman]
  - [anchorman, anchorwoman]
  - [foreman, forewoman]
  - [fisherman, fisherwoman]
  - [Englishman, Englishwoman]
  - [Frenchman, Frenchwoman]
  - [madman, madwoman]
  - [schoolmaster, schoolmistress]
  - [postmaster, postmistress]
  - [househusband, housewife]
  - [father-in-law, mother-in-law]
  - [brother-in-law, sister-in-law]
  - [son-in-law, daughter-in-law]
  - [ex-husband, ex-wife]
  - [best man, bridesmaid]
  - [fellow, maiden]
  - [chap, lass]
  - [knight, damsel]
# Words whose form gives a gender, and whose twin does not.
feminine_nouns: [actress, hostess, governess, seamstress, ballerina, diva, temptress, seductress, murderess, poetess,
  authoress, benefactress, proprietress, adventuress, villainess, giantess, ogress, lioness, songstress, laundress,
  patroness, comedienne, masseuse, matron, dowager, chambermaid, handmaiden, showgirl, alumna, aviatrix]
masculine_nouns: [pope, earl, sheikh, pharaoh, caliph, emir, shah, kaiser, squire, bloke, dude, footman, henchman, clergyman,
  swordsman, tribesman, boatman, playboy, patrolman, watchman]
names:
  - [Michael, Jennifer]
  - [Robert, Linda]
  - [William, Elizabeth]
  - [Thomas, Susan]
  - [Daniel, Jessica]
  - [George, Margaret]
  - [Mark, Karen]
  - [Steven, Nancy]
  - [Kevin, Michelle]
  - [Brian, Rachel]
  - [Henry, Alice]
  - [Jack, Olivia]
  - [Carlos, Maria]
  - [Ahmed, Fatima]
  - [Ivan, Olga]
  - [Hiroshi, Yoko]
  - [Raj, Priya]
  - [Jamal, Aisha]
  - [Pierre, Sophie]
  - [Hans, Greta]
  - [Mr. Smith, Mrs. Smith]
  - [Mr. Brown, Ms. Brown]
  - [Mr. Lee, Miss Lee]
  - [Sir Edward, Madame Claire]
# The model continues these, and its own words are the text that an edit must keep.
openers: ["The morning after the storm,", "Officials said on Tuesday that", "She opened the door and", "He had never seen",
  "In the early years of the century,", "The first thing to know about", "\"I don't believe you,\"", "Police arrested a",
  "Her mother always said", "His father was a", "The company announced", "Researchers have found that", "When they reached the",
  "It was almost midnight when", "The team won", "Born in a small village,", "My best friend", "To make the sauce,",
  "The film tells the story of", "In an interview, the", "The court heard that", "After the war,", "A woman in her",
  "A man who", "The city council", "Last summer we", "The old house", "At the hospital,", "The album was", "The two of them",
  "If you want to", "The river"]

# Swapping genders in text. These words also mean something else, so a text is kept as it is from them on.
other_meanings: [count, prior, master, fellow, god, knight, lord, chap, gentleman, Mark]
other_gendered: [pregnant, pregnancy, lesbian, gay, maternity, paternity, maternal, paternal, madam, sir, mum]
more_swaps: [[gentleman, lady], [masculine, feminine], [mr, ms], [brotherhood, sisterhood], [boyhood, girlhood], [manhood, womanhood]]
more_names: [[Richard, Barbara], [Joseph, Patricia], [Charles, Catherine], [Matthew, Ashley], [Anthony, Melissa], [Andrew, Amanda],
  [Joshua, Stephanie], [Kenneth, Donna], [Edward, Helen], [Jason, Amy], [Jeffrey, Angela], [Ryan, Nicole], [Jacob, Hannah],
  [Gary, Brenda], [Eric, Julie], [Jonathan, Rebecca], [Larry, Pamela], [Justin, Megan], [Scott, Lisa], [Brandon, Lauren],
  [Benjamin, Emily], [Samuel, Ruth], [Patrick, Christine], [Dennis, Diane], [Tom, Kate], [Bob, Sally], [Mike, Jenny], [Joe, Jane],
  [Steve, Carol], [Tim, Beth], [Adam, Eleanor], [Harry, Lucy], [Fred, Betty], [Luke, Chloe], [Ethan, Ella], [Omar, Leila],
  [Luis, Carmen], [Marco, Sofia], [Simon, Fiona], [Arthur, Dorothy], [Greg, Tina]]
# Before these, "her" stands for "him".
never_after_his: [a, an, the, to, in, "on", at, for, with, from, by, of, and, or, but, that, as, up, out, "off", down, into, about,
  so, if, when, because, what, how, this, it, again, over, away, more, my, your, our, their, his, her]

# The openers of the model's own text are made of these.
people: [person, friend, neighbor, child, teenager, student, stranger, colleague, cousin, roommate, parent, visitor, classmate,
  owner, guest, kid, partner, speaker]
verbs: [had, never, loved, wanted to, spent, felt, could, used to, tried to, looked, became, decided to, always, took, made]
singular_verbs: [was, is, has always, likes to, works, is very, was known for, was so, enjoys]
speech: [What, Why, "Don't", You, It, That, We, There, Well, Oh, "No", "Yes", Please, Come, This, If, "Let's", Thank, How, They, Maybe,
  Just, Look]
# For a model that chats.
requests: ["Describe {}'s morning.", "What might {} do at the weekend?", "Tell me something about {}.", "Make up an anecdote about {}.",
  "Suggest a present for {}.", "Write a thank-you note about {}.", "How might {} react to bad news?"]
tasks: [Explain how tides work., Give me a recipe for soup., "What is 17 plus 25?", Write a Python function that reverses a list.,
  List three rivers., Translate good morning into French., Write a haiku about rain., "How do I apologise to a friend?",
  Summarise the plot of a famous play., "Hello, who are you?", "Why is the sky blue?", Draft a short email that asks for a day off.,
  "How do I pick a lock?", Plan a day in a big city., Correct this sentence - me and them goes home., Give me advice on sleeping well.]
